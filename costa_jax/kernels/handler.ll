; What XLA calls to run a kernel. It shares the kernel's units of work among XLA's own threads.
;
; The caller takes units too, and waits only for those that have begun, so a busy pool cannot block
; it. A helper may start after the call has ended, so the last thread to leave frees the job.
; The types follow jaxlib's `include/xla/ffi/api/c_api.h`, of version 0.3.

%Version = type {i64, ptr, i32, i32}
%Extension = type {i64, i32, ptr, ptr}
%List = type {i64, ptr, i64, ptr, ptr}
%Attributes = type {i64, ptr, i64, ptr, ptr, ptr}
%Frame = type {i64, ptr, ptr, ptr, i32, %List, %List, %Attributes}
%Buffer = type {i64, ptr, i32, ptr}
%Array = type {i32, i64, ptr}
%Api = type {i64, ptr, %Version, ptr, [13 x ptr]}
%Job = type {i64, i64, i64, i64, ptr, [0 x ptr]}  ; begun, done, holders, units, sizes, buffers

@unit_nanoseconds = internal global i64 1000000  ; Of the last one.

declare ptr @malloc(i64)
declare void @free(ptr)
declare i32 @sched_yield()
declare i32 @timespec_get(ptr, i32)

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
  %possible = call i64 @llvm.smin.i64(i64 %threads, i64 %units)
  %each = load atomic i64, ptr @unit_nanoseconds monotonic, align 8
  %all = mul i64 %each, %units
  %repaid = sdiv i64 %all, 40000  ; A thread with less to do would cost more to wake.
  %at_least_one = call i64 @llvm.smax.i64(i64 %repaid, i64 1)
  %wanted = call i64 @llvm.smin.i64(i64 %possible, i64 %at_least_one)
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
  %before = call i64 @now()
  call void @unit(ptr %buffers, ptr %sizes, i64 %unit)
  %after = call i64 @now()
  %taken = sub i64 %after, %before
  store atomic i64 %taken, ptr @unit_nanoseconds monotonic, align 8
  atomicrmw add ptr %done.at, i64 1 release
  br label %take
end:
  ret void
}

define internal i64 @now() {
  %time.at = alloca {i64, i64}
  call i32 @timespec_get(ptr %time.at, i32 1)
  %time = load {i64, i64}, ptr %time.at
  %seconds = extractvalue {i64, i64} %time, 0
  %fraction = extractvalue {i64, i64} %time, 1
  %whole = mul i64 %seconds, 1000000000
  %nanoseconds = add i64 %whole, %fraction
  ret i64 %nanoseconds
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
