from flowwarden.containers.hash_index cimport HashIndex
from flowwarden.containers.timer_queues cimport TimerQueues
from flowwarden.schema.records cimport FlowKey, prefetch


cdef inline int prefetch_removals(HashIndex index, TimerQueues queues, int queue) except -1:
    # Removing a slot reads its entry, its bucket, and then the bucket's chain. Each call advances these
    # three loads for the slots that follow the head of `queue`.
    prefetch(&index.entries[queues.peek_ahead(queue, 9)].bucket)
    prefetch(&index.buckets[index.entries[queues.peek_ahead(queue, 5)].bucket])
    prefetch(&index.entries[index.buckets[index.entries[queues.peek_ahead(queue, 2)].bucket]].next)
    return 0


cdef inline int prefetch_bucket(HashIndex index, const FlowKey* key) except -1:
    prefetch(&index.buckets[index.get_bucket(key)])
    return 0
