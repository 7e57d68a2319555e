from spark_featimp.cli import main

main()
