"""Functions that write machine code. Sizes come at run time, so few variants serve every net.

All addresses, offsets and strides are in bytes. `r` is the kernel's record of named fields.
"""
