// Streams and events. Part of api.h.

typedef struct CUstream_st *DAVIT_(Stream_t);
typedef struct CUevent_st *DAVIT_(Event_t);
typedef void (*DAVIT_(HostFn_t))(void *data);
typedef void (*DAVIT_(StreamCallback_t))(DAVIT_(Stream_t), DAVIT_(Error_t), void *data);

static struct CUstream_st *const DAVIT_(StreamLegacy) __attribute__((unused)) =
    (struct CUstream_st *)1;
static struct CUstream_st *const DAVIT_(StreamPerThread) __attribute__((unused)) =
    (struct CUstream_st *)2;

enum {
  DAVIT_(StreamDefault) = 0,
  DAVIT_(StreamNonBlocking) = 1,
  DAVIT_(EventDefault) = 0,
  DAVIT_(EventBlockingSync) = 1,
  DAVIT_(EventDisableTiming) = 2
};

DAVIT_CALL(StreamCreate, (DAVIT_(Stream_t) * stream), __davit_stream_create(stream, 0))
DAVIT_CALL(StreamCreateWithFlags, (DAVIT_(Stream_t) * stream, unsigned flags),
           __davit_stream_create(stream, flags))
DAVIT_CALL(StreamDestroy, (DAVIT_(Stream_t) stream), __davit_stream_destroy(stream))
DAVIT_CALL(StreamGetFlags, (DAVIT_(Stream_t) stream, unsigned *flags),
           __davit_stream_flags(__davit_stream(stream), flags))
DAVIT_CALL(StreamSynchronize, (DAVIT_(Stream_t) stream),
           __davit_stream_synchronize(__davit_stream(stream)))
DAVIT_CALL(StreamQuery, (DAVIT_(Stream_t) stream), __davit_stream_query(__davit_stream(stream)))
DAVIT_CALL(StreamWaitEvent,
           (DAVIT_(Stream_t) stream, DAVIT_(Event_t) event, unsigned flags DAVIT_OR(0)),
           DAVIT_IF(!flags, __davit_stream_wait(__davit_stream(stream), event)))
DAVIT_CALL(LaunchHostFunc, (DAVIT_(Stream_t) stream, DAVIT_(HostFn_t) function, void *data),
           __davit_stream_call(__davit_stream(stream), function, data))
DAVIT_CALL(StreamAddCallback,
           (DAVIT_(Stream_t) stream, DAVIT_(StreamCallback_t) callback, void *data, unsigned flags),
           DAVIT_IF(!flags, __davit_stream_callback(__davit_stream(stream), stream,
                                                    (void (*)(void))callback, data)))

// There is one priority, 0, to which CUDA clamps any other.
DAVIT_CALL(DeviceGetStreamPriorityRange, (int *least, int *greatest), least ? *least = 0 : 0,
           greatest ? *greatest = 0 : 0)
DAVIT_CALL(StreamCreateWithPriority, (DAVIT_(Stream_t) * stream, unsigned flags, int priority),
           (void)priority, __davit_stream_create(stream, flags))

DAVIT_INLINE DAVIT_(Error_t) DAVIT_(StreamGetPriority)(DAVIT_(Stream_t) stream, int *priority) {
  unsigned flags;
  DAVIT_TRY(DAVIT_IF(priority, DAVIT_(StreamGetFlags)(stream, &flags)));
  *priority = 0;
  return DAVIT_(Success);
}

DAVIT_CALL(EventCreate, (DAVIT_(Event_t) * event), __davit_event_create(event, 0))
DAVIT_CALL(EventCreateWithFlags, (DAVIT_(Event_t) * event, unsigned flags),
           __davit_event_create(event, flags))
DAVIT_CALL(EventDestroy, (DAVIT_(Event_t) event), __davit_event_destroy(event))
DAVIT_CALL(EventRecord, (DAVIT_(Event_t) event, DAVIT_STREAM),
           __davit_event_record(event, __davit_stream(stream)))
DAVIT_CALL(EventQuery, (DAVIT_(Event_t) event), __davit_event_query(event))
DAVIT_CALL(EventSynchronize, (DAVIT_(Event_t) event), __davit_event_synchronize(event))
DAVIT_CALL(EventElapsedTime, (float *ms, DAVIT_(Event_t) start, DAVIT_(Event_t) end),
           __davit_event_elapsed(ms, start, end))

#ifdef __cplusplus
DAVIT_CALL(EventCreate, (DAVIT_(Event_t) * event, unsigned flags),
           __davit_event_create(event, flags))
#endif
