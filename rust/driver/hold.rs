// SPDX-License-Identifier: GPL-2.0

//! The life of a held task.

use super::{
    ports::KernelClock,
    recording::Session,
    sink::{Family, Kind},
};
use crate::{
    logic::{port::Clock, stall},
    os::{
        arrivals::Observer,
        task,
        task_hold::{Holder, Keeper},
    },
};
use kernel::{
    cpu::CpuId,
    interrupt::local_interrupt_disable,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc,
    },
};

impl<K: Kind> Observer for Family<K> {
    fn interest(&self) -> &Atomic<i32> {
        &self.watchers
    }

    #[inline(never)]
    fn task_arrived(&self) {
        if task::is_idle() {
            self.alarm.check();
        }
        let own = self.cpus.get(CpuId::current().as_u32() as usize);
        if own.is_some_and(|own| own.holding.load(Relaxed)) {
            self.run(&local_interrupt_disable(), |drain, cpu| {
                drain.task_arrived(cpu)
            });
        }
    }
}

impl<K: Kind> Keeper for Session<K> {
    fn holder(&self) -> &Holder {
        &self.holder
    }

    fn keep(session: &Arc<Self>) {
        let mut held_since = None;
        let mut lookout = false;
        let stub = loop {
            // Read before the attempt to become the lookout, so that its departure is not missed.
            let wakeups = session.holder.wakeups();
            lookout = lookout || !session.has_lookout.xchg(true, Full);

            let irqs_off = local_interrupt_disable();
            let nap = session.family.run(&irqs_off, |drain, cpu| {
                let nap = drain.poll_hold(cpu, lookout);
                let nap = nap.filter(|_| cpu.task().has_user_code_left());
                match (nap, held_since) {
                    (Some(_), None) => drain.task_held(cpu),
                    (None, Some(since)) => {
                        drain.task_released(cpu, cpu.now().saturating_sub(since));
                    }
                    _ => {}
                }
                nap
            });
            let Some(nap) = nap.flatten() else {
                // The task may have woken on another CPU, with little room to spare.
                K::attract(&session.family.interrupt, &irqs_off);
                break session.holder.dismiss(&irqs_off);
            };
            drop(irqs_off);

            let now = KernelClock.now();
            let held = now.saturating_sub(*held_since.get_or_insert(now));
            let sleep = || session.holder.sleep(nap, wakeups);
            if lookout && stall::watches_reader(held) {
                session.family.watchers.fetch_add(1, Relaxed);
                session.family.alarm.watch(&session.reader, sleep);
                session.family.watchers.fetch_add(-1, Relaxed);
            } else {
                sleep();
            }
        };
        drop(stub);

        if lookout {
            session.has_lookout.xchg(false, Full);
            session.holder.wake_all();
        }
    }
}
