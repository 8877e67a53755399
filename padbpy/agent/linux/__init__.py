"""What the kernel offers: /proc, cgroups, system calls, permissions and limits."""
