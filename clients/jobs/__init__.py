"""The work of the commands on files. A job is the same whether it runs alone, in a batch or on a cluster."""
