//! The names under which images call this runtime.
//!
//! Routines that do not depend on the calling thread stay the host's, such as `omp_get_wtime` and
//! those for devices and their memory.

use super::survey::Calls;
use super::{
    affinity, allocators, barrier, dispatch, doacross, flang, libc_calls, locks, loops, monitoring,
    parallel, reduction, routines, task_groups, task_loops, tasks, teams,
};

/// Makes a function's address and what it is for, from the first line that has the name.
macro_rules! table {
    ($name:expr; $($($pattern:literal)|+ => $function:expr $(, $($calls:ident)|+)?;)*) => {
        match $name {
            $($($pattern)|+ => {
                Some(($function as *const () as usize, Calls::empty()$($(.union(Calls::$calls))+)?))
            })*
            _ => None,
        }
    };
}

pub(super) use table;

/// The function that takes the place of an import, if any does.
pub fn find(name: &str) -> Option<(usize, Calls)> {
    if let Some(name) = name.strip_prefix("__kmpc_") {
        return entry_point(name);
    }
    match name.strip_prefix("omp_").or(name.strip_prefix("ompc_")) {
        Some(name) => fortran_routine(name).or_else(|| routine(name)),
        None => library_function(name),
    }
}

/// Whether an import needs the state of another OpenMP runtime, which the whole image then has to use.
pub fn is_unknown_entry(name: &str) -> bool {
    name.starts_with("GOMP_") || name.starts_with("__kmpc_") && find(name).is_none()
}

fn entry_point(name: &str) -> Option<(usize, Calls)> {
    table! { name;
        "global_thread_num" | "begin" | "end" | "push_proc_bind" | "for_static_fini" | "dispatch_deinit"
            | "end_master" | "end_masked" | "end_single" | "omp_reg_task_with_affinity"
            | "target_deinit" => routines::zero;

        "fork_teams" => parallel::fork_teams;
        "push_num_teams" => teams::push_num_teams;
        "push_num_teams_51" => teams::push_num_teams_51;
        "set_thread_limit" => teams::set_thread_limit;
        "fork_call" => parallel::fork_call;
        "fork_call_if" => parallel::fork_call_if;
        "push_num_threads" | "push_num_threads_strict" => parallel::push_num_threads;
        "serialized_parallel" => parallel::serialized_parallel;
        "end_serialized_parallel" => parallel::end_serialized_parallel;

        "for_static_init_4" => loops::static_init::<i32>, LOOP;
        "for_static_init_4u" => loops::static_init::<u32>, LOOP;
        "for_static_init_8" => loops::static_init::<i64>, LOOP;
        "for_static_init_8u" => loops::static_init::<u64>, LOOP;
        "dist_for_static_init_4" => loops::composite_static_init::<i32>, LOOP | COMPOSITE;
        "dist_for_static_init_4u" => loops::composite_static_init::<u32>, LOOP | COMPOSITE;
        "dist_for_static_init_8" => loops::composite_static_init::<i64>, LOOP | COMPOSITE;
        "dist_for_static_init_8u" => loops::composite_static_init::<u64>, LOOP | COMPOSITE;
        "dispatch_init_4" => dispatch::init::<i32>, LOOP | DISPATCH;
        "dispatch_init_4u" => dispatch::init::<u32>, LOOP | DISPATCH;
        "dispatch_init_8" => dispatch::init::<i64>, LOOP | DISPATCH;
        "dispatch_init_8u" => dispatch::init::<u64>, LOOP | DISPATCH;
        "dispatch_next_4" => dispatch::next::<i32>;
        "dispatch_next_4u" => dispatch::next::<u32>;
        "dispatch_next_8" => dispatch::next::<i64>;
        "dispatch_next_8u" => dispatch::next::<u64>;
        "dispatch_fini_4" | "dispatch_fini_4u" | "dispatch_fini_8" | "dispatch_fini_8u"
            => dispatch::end_iteration;
        "ordered" => dispatch::ordered, ORDERED;
        "end_ordered" => dispatch::end_ordered;
        "doacross_init" => doacross::init;
        "doacross_wait" => doacross::wait;
        "doacross_post" => doacross::post;
        "doacross_fini" => doacross::finish;

        "barrier" => barrier::barrier, BARRIER;
        "cancel_barrier" => barrier::cancel_barrier, BARRIER;
        "cancel" => barrier::cancel;
        "cancellationpoint" => barrier::cancellation_point;
        "flush" => barrier::flush;
        "master" => barrier::master;
        "masked" => barrier::masked, IDENTITY;
        "single" => barrier::single;
        "copyprivate" => barrier::copy_private, BARRIER;
        "error" => barrier::error;
        "critical" | "critical_with_hint" => locks::critical;
        "end_critical" => locks::end_critical;
        "reduce" | "reduce_nowait" => reduction::begin, REDUCE;
        "end_reduce" | "end_reduce_nowait" => reduction::end;

        "omp_task_alloc" | "omp_target_task_alloc" => tasks::allocate, TASKS;
        "omp_task" => tasks::start;
        "omp_task_with_deps" => tasks::start_with_dependences;
        "omp_wait_deps" | "omp_taskwait_deps_51" => tasks::wait_for_dependences;
        "omp_task_begin_if0" => tasks::begin_undeferred;
        "omp_task_complete_if0" => tasks::end_undeferred;
        "omp_taskwait" => tasks::wait;
        "omp_taskyield" => tasks::give_way;
        "task_allow_completion_event" => tasks::detach;
        "taskloop" => task_loops::run;
        "taskloop_5" => task_loops::run_with_modifier;
        "taskgroup" => task_groups::begin;
        "end_taskgroup" | "task_reduction_modifier_fini" => task_groups::end;
        "taskred_init" => task_groups::add_reductions;
        "taskred_modifier_init" => task_groups::begin_reducing;
        "task_reduction_get_th_data" => task_groups::private_copy;

        "alloc" => allocators::compiled::allocate;
        "aligned_alloc" => allocators::compiled::aligned_allocate;
        "free" => allocators::compiled::free;
        "init_allocator" => allocators::compiled::create;
        "destroy_allocator" => allocators::compiled::destroy;

        "target_init" => flang::target_init;
        "parallel_60" => flang::parallel;
        "for_static_loop_4u" => flang::for_loop::<u32>, LOOP | CALLBACK;
        "for_static_loop_8u" => flang::for_loop::<u64>, LOOP | CALLBACK;
        "distribute_static_loop_4u" => flang::distribute_loop::<u32>;
        "distribute_static_loop_8u" => flang::distribute_loop::<u64>;
        "distribute_for_static_loop_4u" => flang::composite_loop::<u32>, LOOP | CALLBACK | COMPOSITE;
        "distribute_for_static_loop_8u" => flang::composite_loop::<u64>, LOOP | CALLBACK | COMPOSITE;
    }
}

fn routine(name: &str) -> Option<(usize, Calls)> {
    by_pointer(name).or_else(|| {
        table! { name;
            "get_ancestor_thread_num" => routines::ancestor, IDENTITY;
            "get_team_size" => routines::team_size, IDENTITY;
            "set_num_threads" => routines::set_threads;
            "set_dynamic" => routines::set_dynamic;
            "set_nested" => routines::set_nested;
            "set_max_active_levels" => routines::set_max_active_levels;
            "set_schedule" => routines::set_schedule;
            "set_default_device" => routines::set_default_device;
            "set_num_teams" => routines::set_teams;
            "set_teams_thread_limit" => routines::set_teams_thread_limit;
            "fulfill_event" => tasks::fulfil;

            "set_affinity_format" => affinity::set_format;
            "get_affinity_format" => affinity::get_format;
            "capture_affinity" => affinity::capture, IDENTITY | LEAGUE;
            "display_affinity" => affinity::display, IDENTITY | LEAGUE;

            "init_allocator" => allocators::create;
            "destroy_allocator" => allocators::destroy;
            "set_default_allocator" => routines::set_default_allocator;
            "alloc" => allocators::allocate;
            "aligned_alloc" => allocators::aligned_allocate;
            "calloc" => allocators::allocate_zeroed;
            "aligned_calloc" => allocators::aligned_allocate_zeroed;
            "realloc" => allocators::reallocate;
            "free" => allocators::free;
        }
    })
}

/// The names with an underscore, which Fortran calls without `omp_lib`.
fn fortran_routine(name: &str) -> Option<(usize, Calls)> {
    use routines::by_reference;
    let name = name.strip_suffix('_')?;
    by_pointer(name).or_else(|| {
        table! { name;
            "get_ancestor_thread_num" => by_reference::ancestor, IDENTITY;
            "get_team_size" => by_reference::team_size, IDENTITY;
            "set_num_threads" => by_reference::set_threads;
            "set_dynamic" => by_reference::set_dynamic;
            "set_nested" => by_reference::set_nested;
            "set_max_active_levels" => by_reference::set_max_active_levels;
            "set_schedule" => by_reference::set_schedule;
            "set_default_device" => by_reference::set_default_device;
            "set_num_teams" => by_reference::set_teams;
            "set_teams_thread_limit" => by_reference::set_teams_thread_limit;
        }
    })
}

/// The routines that use no argument by value, and so are the same for C and Fortran.
fn by_pointer(name: &str) -> Option<(usize, Calls)> {
    table! { name;
        "get_thread_num" => routines::thread_number, IDENTITY;
        "get_num_threads" => routines::thread_count, TEAM_SIZE;
        "get_team_num" => routines::team_number, LEAGUE;
        "get_num_teams" => routines::team_count, LEAGUE;
        "get_level" => routines::level;
        "get_active_level" => routines::active_level, IDENTITY;
        "in_parallel" => routines::in_parallel, IDENTITY;
        "in_final" => routines::in_final;
        "in_explicit_task" => routines::in_explicit_task;
        "get_num_procs" => routines::processors;
        "get_cancellation" => routines::cancellation;
        "get_max_task_priority" => routines::max_task_priority;
        "get_thread_limit" => routines::thread_limit;
        "get_max_threads" => routines::max_threads;
        "get_dynamic" => routines::dynamic;
        "get_nested" => routines::nested;
        "get_max_active_levels" => routines::max_active_levels;
        "get_supported_active_levels" => routines::supported_active_levels;
        "get_schedule" => routines::schedule;
        "get_default_device" => routines::default_device;
        "get_default_allocator" => routines::default_allocator;
        "get_max_teams" => routines::max_teams;
        "get_teams_thread_limit" => routines::teams_thread_limit;
        "get_place_num" => routines::no_place;
        "get_proc_bind" | "get_num_places" | "get_place_num_procs" | "get_place_proc_ids"
            | "get_partition_num_places" | "get_partition_place_nums" | "destroy_lock"
            | "destroy_nest_lock" => routines::zero;

        "init_lock" | "init_lock_with_hint" | "init_nest_lock" | "init_nest_lock_with_hint"
            => locks::init;
        "set_lock" => locks::set;
        "unset_lock" => locks::unset;
        "test_lock" => locks::test;
        "set_nest_lock" => locks::set_nested;
        "unset_nest_lock" => locks::unset_nested;
        "test_nest_lock" => locks::test_nested;
    }
}

fn library_function(name: &str) -> Option<(usize, Calls)> {
    table! { name;
        "__davit_check_thread" => monitoring::handle, MONITOR;
        "__davit_check_event" => monitoring::event;
        "sched_yield" => libc_calls::sched_yield;
        "sleep" => libc_calls::sleep;
        "usleep" => libc_calls::usleep;
        "nanosleep" => libc_calls::nanosleep;
        "pthread_mutex_lock" => libc_calls::lock_mutex;
        "pthread_mutex_trylock" => libc_calls::try_mutex;
        "pthread_mutex_unlock" => libc_calls::unlock_mutex;
        "__cxa_guard_acquire" => libc_calls::acquire_guard;
        "__cxa_guard_release" => libc_calls::release_guard;
        "__cxa_guard_abort" => libc_calls::abort_guard;
    }
}
