"""The native back end: a traced graph becomes machine code for this processor, through LLVM.

graph -> lowering -> fusion -> placement -> tiling -> kernels -> machine -> executable
         few ops     loops     addresses    calls     LLVM IR    code       runs it
"""
