"""The native back end: a traced graph becomes machine code for this processor, through LLVM."""
