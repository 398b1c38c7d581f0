"""The environment for the processes that the engine starts."""

# Left alone, the allocators keep a few batches' worth of freed memory for each of many threads.
ALLOCATORS = {
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    # Cached scraps would keep Arrow's freed buffers from joining, so wide tables grew the heap.
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0",
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(8 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(32 << 20),
}
