"""The layouts of a response table, and the roles of its rows and columns."""
