"""For spark-submit. It takes the arguments of `spark-featimp`."""

from spark_featimp.cli import main

if __name__ == "__main__":
    main()
