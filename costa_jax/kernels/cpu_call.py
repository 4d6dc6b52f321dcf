"""Calling our machine code from a compiled program, on XLA's threads and with no Python between.

A kernel defines `@unit(ptr %buffers, ptr %sizes, i64 %unit)`, which does one of several independent
units of work. `buffers` points to the data of each operand and then of each result.
"""

import ctypes
import threading
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax import Array

from costa_jax.kernels import machine_code

UNIT = "internal void @unit(ptr noalias %buffers, ptr noalias %sizes, i64 %unit)"
# XLA's foreign function interface. The types follow `xla/ffi/api/c_api.h`, of version 0.3.
# The caller takes units too, and waits only for those that have begun, so a busy pool cannot block
# it. A helper may start after the call has ended, so the last thread to leave frees the job.
_HANDLER = """
%Version = type {i64, ptr, i32, i32}
%Extension = type {i64, i32, ptr, ptr}
%List = type {i64, ptr, i64, ptr, ptr}
%Attributes = type {i64, ptr, i64, ptr, ptr, ptr}
%Frame = type {i64, ptr, ptr, ptr, i32, %List, %List, %Attributes}
%Buffer = type {i64, ptr, i32, ptr}
%Array = type {i32, i64, ptr}
%Api = type {i64, ptr, %Version, ptr, [13 x ptr]}
%Job = type {i64, i64, i64, i64, ptr, [0 x ptr]}  ; begun, done, holders, units, sizes, buffers

declare ptr @malloc(i64)
declare void @free(ptr)
declare i32 @sched_yield()

define ptr @handler(ptr %frame) {
  %extension.at = getelementptr %Frame, ptr %frame, i64 0, i32 1
  %extension = load ptr, ptr %extension.at
  %extended = icmp ne ptr %extension, null
  br i1 %extended, label %inspect, label %execute
inspect:
  %kind.at = getelementptr %Extension, ptr %extension, i64 0, i32 1
  %kind = load i32, ptr %kind.at
  %asks_version = icmp eq i32 %kind, 1
  br i1 %asks_version, label %describe, label %execute
describe:
  %metadata.at = getelementptr %Extension, ptr %extension, i64 0, i32 3
  %metadata = load ptr, ptr %metadata.at
  %version.at = getelementptr i64, ptr %metadata, i64 1
  store %Version {i64 24, ptr null, i32 0, i32 3}, ptr %version.at
  ret ptr null
execute:
  %attributes.at = getelementptr %Frame, ptr %frame, i64 0, i32 7, i32 5
  %attributes = load ptr, ptr %attributes.at
  %array = load ptr, ptr %attributes
  %numbers.at = getelementptr %Array, ptr %array, i64 0, i32 2
  %numbers = load ptr, ptr %numbers.at
  %units = load i64, ptr %numbers
  %sizes = getelementptr i64, ptr %numbers, i64 1
  %operands.at = getelementptr %Frame, ptr %frame, i64 0, i32 5
  %results.at = getelementptr %Frame, ptr %frame, i64 0, i32 6
  %operands = load %List, ptr %operands.at
  %results = load %List, ptr %results.at
  %operand_count = extractvalue %List %operands, 2
  %result_count = extractvalue %List %results, 2
  %count = add i64 %operand_count, %result_count
  %job.end = getelementptr %Job, ptr null, i64 0, i32 5, i64 %count
  %job.size = ptrtoint ptr %job.end to i64
  %job = call ptr @malloc(i64 %job.size)
  %header.0 = insertvalue %Job {i64 0, i64 0, i64 1, i64 0, ptr null, [0 x ptr] []}, i64 %units, 3
  %header = insertvalue %Job %header.0, ptr %sizes, 4
  store %Job %header, ptr %job
  %first_operand = getelementptr %Job, ptr %job, i64 0, i32 5
  %first_result = getelementptr ptr, ptr %first_operand, i64 %operand_count
  call void @list_data(%List %operands, ptr %first_operand)
  call void @list_data(%List %results, ptr %first_result)
  call void @recruit(ptr %frame, ptr %job, i64 %units)
  call void @work(ptr %job)
  %done.at = getelementptr %Job, ptr %job, i64 0, i32 1
  br label %wait
wait:
  %done = load atomic i64, ptr %done.at acquire, align 8
  %finished = icmp eq i64 %done, %units
  br i1 %finished, label %end, label %yield
yield:
  call i32 @sched_yield()
  br label %wait
end:
  call void @leave(ptr %job)
  ret ptr null
}

define internal void @list_data(%List %list, ptr %to) {
start:
  %count = extractvalue %List %list, 2
  %buffers = extractvalue %List %list, 4
  br label %copy
copy:
  %index = phi i64 [0, %start], [%next, %copy]
  %buffer.at = getelementptr ptr, ptr %buffers, i64 %index
  %buffer = load ptr, ptr %buffer.at
  %data.at = getelementptr %Buffer, ptr %buffer, i64 0, i32 3
  %data = load ptr, ptr %data.at
  %slot = getelementptr ptr, ptr %to, i64 %index
  store ptr %data, ptr %slot
  %next = add i64 %index, 1
  %more = icmp slt i64 %next, %count
  br i1 %more, label %copy, label %end
end:
  ret void
}

define internal void @recruit(ptr %frame, ptr %job, i64 %units) {
start:
  %api.at = getelementptr %Frame, ptr %frame, i64 0, i32 2
  %api = load ptr, ptr %api.at
  %context.at = getelementptr %Frame, ptr %frame, i64 0, i32 3
  %context = load ptr, ptr %context.at
  %threads.at = alloca i64
  store i64 1, ptr %threads.at
  call void @ask(ptr %api, i64 12, i64 32, ptr %context, ptr %threads.at, ptr null)
  %threads = load i64, ptr %threads.at
  %wanted = call i64 @llvm.smin.i64(i64 %threads, i64 %units)
  %holders.at = getelementptr %Job, ptr %job, i64 0, i32 2
  store i64 %wanted, ptr %holders.at
  br label %count
count:
  %working = phi i64 [1, %start], [%next, %schedule]
  %more = icmp slt i64 %working, %wanted
  br i1 %more, label %schedule, label %end
schedule:
  call void @ask(ptr %api, i64 11, i64 40, ptr %context, ptr @help, ptr %job)
  %next = add i64 %working, 1
  br label %count
end:
  ret void
}

; Function 11 of the API schedules a task, and 12 counts the threads. Without a pool, it gives an
; error, which function 2 destroys.
define internal void @ask(ptr %api, i64 %number, i64 %size, ptr %context, ptr %first, ptr %second) {
  %error = call ptr @invoke(ptr %api, i64 %number, i64 %size, ptr %context, ptr %first, ptr %second)
  %failed = icmp ne ptr %error, null
  br i1 %failed, label %destroy, label %end
destroy:
  call ptr @invoke(ptr %api, i64 2, i64 24, ptr %error, ptr null, ptr null)
  br label %end
end:
  ret void
}

define internal ptr @invoke(ptr %api, i64 %number, i64 %size, ptr %a, ptr %b, ptr %c) {
  %arguments = alloca {i64, ptr, ptr, ptr, ptr}
  %sized = insertvalue {i64, ptr, ptr, ptr, ptr} zeroinitializer, i64 %size, 0
  %with_a = insertvalue {i64, ptr, ptr, ptr, ptr} %sized, ptr %a, 2
  %with_b = insertvalue {i64, ptr, ptr, ptr, ptr} %with_a, ptr %b, 3
  %whole = insertvalue {i64, ptr, ptr, ptr, ptr} %with_b, ptr %c, 4
  store {i64, ptr, ptr, ptr, ptr} %whole, ptr %arguments
  %function.at = getelementptr %Api, ptr %api, i64 0, i32 4, i64 %number
  %function = load ptr, ptr %function.at
  %error = call ptr %function(ptr %arguments)
  ret ptr %error
}

define internal void @help(ptr %job) {
  call void @work(ptr %job)
  call void @leave(ptr %job)
  ret void
}

define internal void @work(ptr %job) {
  %done.at = getelementptr %Job, ptr %job, i64 0, i32 1
  %units.at = getelementptr %Job, ptr %job, i64 0, i32 3
  %sizes.at = getelementptr %Job, ptr %job, i64 0, i32 4
  %buffers = getelementptr %Job, ptr %job, i64 0, i32 5
  %units = load i64, ptr %units.at
  %sizes = load ptr, ptr %sizes.at
  br label %take
take:
  %unit = atomicrmw add ptr %job, i64 1 monotonic
  %exists = icmp slt i64 %unit, %units
  br i1 %exists, label %run, label %end
run:
  call void @unit(ptr %buffers, ptr %sizes, i64 %unit)
  atomicrmw add ptr %done.at, i64 1 release
  br label %take
end:
  ret void
}

define internal void @leave(ptr %job) {
  %holders.at = getelementptr %Job, ptr %job, i64 0, i32 2
  %holders = atomicrmw sub ptr %holders.at, i64 1 acq_rel
  %last = icmp eq i64 %holders, 1
  br i1 %last, label %free, label %end
free:
  call void @free(ptr %job)
  br label %end
end:
  ret void
}
"""
_REGISTERED: set[str] = set()
_LOCK = threading.Lock()


def register(identity: bytes, write: Callable[[], str]) -> str:
    """Load a kernel, and return its name for `call`. It may raise `UnsupportedError`.

    `identity` must tell its code from any other's. `write` is called only if that is not on disk.
    """
    name = f"costa_{machine_code.fingerprint(identity)}"
    with _LOCK:
        if name not in _REGISTERED:
            address = machine_code.load(name, lambda: write() + _HANDLER, "handler")
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(ctypes.c_void_p(address)))
            _REGISTERED.add(name)
    return name


def call(
    name: str, shapes: Sequence[tuple[int, ...]], operands: Sequence[Array], units: int, *sizes: int
) -> Sequence[Array]:
    """Results of these shapes, in float32."""
    results = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    return jax.ffi.ffi_call(name, results)(*operands, sizes=np.array([units, *sizes], np.int64))
