"""What asv runs. It imports this folder alone, against any commit, so fastgmm is imported only through `jobs`."""
