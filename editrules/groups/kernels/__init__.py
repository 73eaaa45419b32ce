"""The compiled code of the group model. It is compiled when a grouped batch first needs it."""
