"""The product beside its peers. `make bench` runs this and rewrites docs/performance.md."""
