"""PyMC distributions and PyTensor Ops. Importing any module here imports PyMC."""
