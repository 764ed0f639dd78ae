; What the PTX translator needs from a runtime, for inline PTX on a CPU. See ../ptx/mod.rs.

declare i32 @__davit_cpu_number() memory(none) nounwind willreturn
declare i32 @__davit_cpu_lane() memory(none) nounwind willreturn
declare ptr @__davit_cpu_shared() memory(none) nounwind willreturn
declare i32 @__davit_cpu_shuffle(i32, i32, i32) convergent
declare i32 @__davit_cpu_ballot(i32, i32) convergent
declare i32 @__davit_cpu_active(i32) convergent
declare void @__davit_cpu_barrier(i32) convergent
declare void @__davit_cpu_service(i32, i32) convergent
declare void @__davit_cpu_exit() convergent
declare i32 @clock_gettime(i32, ptr)
declare void @"unsupported: a barrier in PTX for part of a block, or with a vote"()
declare void @"unsupported: match or redux in PTX"()
declare void @"unsupported: isspacep in PTX"()

; Fills in a thread's special registers. Those that are not used are optimised away.
define void @ptx_begin(ptr %thread) {
  %tid.x = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %tid.y = call i32 @llvm.nvvm.read.ptx.sreg.tid.y()
  %tid.z = call i32 @llvm.nvvm.read.ptx.sreg.tid.z()
  %ntid.x = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
  %ntid.y = call i32 @llvm.nvvm.read.ptx.sreg.ntid.y()
  %ntid.z = call i32 @llvm.nvvm.read.ptx.sreg.ntid.z()
  %ctaid.x = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %ctaid.y = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.y()
  %ctaid.z = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.z()
  %nctaid.x = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
  %nctaid.y = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.y()
  %nctaid.z = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.z()
  %laneid = call i32 @__davit_cpu_lane()
  %number = call i32 @__davit_cpu_number()
  %warpid = lshr i32 %number, 5
  %dynamic = call i32 @llvm.nvvm.read.ptx.sreg.dynamic_smem_size()
  %all0 = insertvalue [16 x i32] zeroinitializer, i32 %tid.x, 0
  %all1 = insertvalue [16 x i32] %all0, i32 %tid.y, 1
  %all2 = insertvalue [16 x i32] %all1, i32 %tid.z, 2
  %all3 = insertvalue [16 x i32] %all2, i32 %ntid.x, 3
  %all4 = insertvalue [16 x i32] %all3, i32 %ntid.y, 4
  %all5 = insertvalue [16 x i32] %all4, i32 %ntid.z, 5
  %all6 = insertvalue [16 x i32] %all5, i32 %ctaid.x, 6
  %all7 = insertvalue [16 x i32] %all6, i32 %ctaid.y, 7
  %all8 = insertvalue [16 x i32] %all7, i32 %ctaid.z, 8
  %all9 = insertvalue [16 x i32] %all8, i32 %nctaid.x, 9
  %all10 = insertvalue [16 x i32] %all9, i32 %nctaid.y, 10
  %all11 = insertvalue [16 x i32] %all10, i32 %nctaid.z, 11
  %all12 = insertvalue [16 x i32] %all11, i32 %laneid, 12
  %all13 = insertvalue [16 x i32] %all12, i32 %warpid, 13
  %all14 = insertvalue [16 x i32] %all13, i32 %dynamic, 14
  store [16 x i32] %all14, ptr %thread
  ; As in __cvta_generic_to_shared, a shared address counts from 1 MiB below dynamic shared memory.
  %shared = call ptr @__davit_cpu_shared()
  %base = getelementptr i8, ptr %shared, i64 -1048576
  %field = getelementptr i8, ptr %thread, i64 64
  store ptr %base, ptr %field
  ret void
}

define i32 @ptx_shuffle(ptr %thread, i32 %mask, i32 %value, i32 %source) {
  %result = call i32 @__davit_cpu_shuffle(i32 %mask, i32 %value, i32 %source)
  ret i32 %result
}

define i32 @ptx_ballot(ptr %thread, i32 %mask, i32 %vote) {
  %result = call i32 @__davit_cpu_ballot(i32 %mask, i32 %vote)
  ret i32 %result
}

define i32 @ptx_active_mask(ptr %thread, i32 %site) {
  %result = call i32 @__davit_cpu_active(i32 0)
  ret i32 %result
}

define i32 @ptx_barrier(ptr %thread, i32 %id, i32 %threads, i32 %waits, i32 %vote) {
  %extra = or i32 %threads, %vote
  %is_plain = icmp ult i32 %extra, %waits
  br i1 %is_plain, label %plain, label %other
plain:
  call void @__davit_cpu_barrier(i32 0)
  ret i32 0
other:
  call void @"unsupported: a barrier in PTX for part of a block, or with a vote"()
  ret i32 0
}

define i32 @ptx_exchange(ptr %thread, i32 %mask, i64 %value) {
  call void @"unsupported: match or redux in PTX"()
  ret i32 0
}

define i32 @ptx_space(ptr %thread, ptr %address) {
  call void @"unsupported: isspacep in PTX"()
  ret i32 0
}

define i64 @ptx_clock(ptr %thread) {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 1, ptr %time)
  %both = load [2 x i64], ptr %time
  %seconds = extractvalue [2 x i64] %both, 0
  %rest = extractvalue [2 x i64] %both, 1
  %most = mul i64 %seconds, 1000000000
  %nanoseconds = add i64 %most, %rest
  ret i64 %nanoseconds
}

define void @ptx_exit(ptr %thread) {
  call void @__davit_cpu_exit()
  ret void
}

define void @ptx_trap(ptr %thread) {
  call void @__davit_cpu_service(i32 4, i32 0)
  ret void
}

; The compiler finds spins by itself, and accesses are not checked.
define void @ptx_poll(ptr %thread) {
  ret void
}

define void @ptx_access(ptr %thread, ptr %address, i32 %size) {
  ret void
}
