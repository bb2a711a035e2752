"""What Linux's /proc says about processes: states, system calls, descriptors and sockets."""
