// SPDX-License-Identifier: GPL-2.0

//! The way in which an ETR's FULL output reaches an interrupt.

use super::{
    bound_route::{BoundRoute, Connected, NoRoute, Ppis},
    route::{Search, NOT_READY},
    state::EtrStreams,
};
use crate::{
    driver::sink::SinkInfo,
    logic::primitives::Irq,
    os::{
        compat::AtomicFlag,
        cti::Cti,
        helper::{Helpers, Reservation, Subscriber},
        hotplug,
        irq::{self, Line},
        sync::SetOnce,
    },
};
use kernel::{
    device::Device,
    new_mutex,
    prelude::*,
    sync::{aref::ARef, atomic::Relaxed, Arc, Mutex},
};

const NO_INTERRUPT: NoRoute =
    NoRoute("the interrupt is taken or per-CPU: describe an SPI of its own");
const NO_HOTPLUG: NoRoute = NoRoute("the kernel has no CPU hotplug state or no memory left");

enum Way {
    Own(Arc<Line>),
    Route(Arc<BoundRoute>),
}

impl Way {
    fn line(&self) -> &Arc<Line> {
        match self {
            Self::Own(line) => line,
            Self::Route(route) => &route.line,
        }
    }
}

pub(super) struct Watermark {
    way: SetOnce<Way>,
    /// Whether the last attempt to connect it failed.
    unavailable: AtomicFlag,
}

impl Watermark {
    /// `own` is the interrupt of the ETR itself, if it has one. Otherwise a [`Finder`] looks for one.
    pub(super) fn new(own: Option<Line>) -> Result<Arc<Self>> {
        let watermark = Self {
            way: SetOnce::new(),
            unavailable: AtomicFlag::new(false),
        };
        if let Some(line) = own {
            watermark.way.set(Way::Own(Arc::new(line, GFP_KERNEL)?));
        }
        Ok(Arc::new(watermark, GFP_KERNEL)?)
    }

    /// Returns whether FULL can reach an interrupt at all.
    pub(super) fn exists(&self) -> bool {
        self.way.get().is_some()
    }

    /// Returns its name in `flow/mode`, if it can be used.
    pub(super) fn name(&self) -> Option<&'static str> {
        let way = self.way.get()?;
        let is_usable = way.line().is_requested() && !self.unavailable.load(Relaxed);
        is_usable.then_some(if let Way::Own(_) = way { "irq" } else { "cti" })
    }

    /// Makes FULL reach the line for one session. Between sessions the CTIs are free for debuggers,
    /// and may be powered down.
    pub(super) fn connect(&self) -> Result<Option<Connected>, NoRoute> {
        match self.way.get().filter(|way| way.line().is_requested()) {
            None => Err(NO_INTERRUPT),
            Some(Way::Own(_)) => Ok(None),
            Some(Way::Route(route)) => {
                let connected = BoundRoute::connect(route);
                self.unavailable.store(connected.is_err(), Relaxed);
                connected.map(Some)
            }
        }
    }

    fn irq(&self) -> Option<&dyn Irq> {
        self.way.get().map(|way| match way {
            Way::Own(line) => &**line as &dyn Irq,
            Way::Route(route) => &**route,
        })
    }
}

impl Irq for Watermark {
    fn is_local(&self, may_move: bool) -> bool {
        self.irq().is_some_and(|irq| irq.is_local(may_move))
    }

    fn release(&self) -> bool {
        self.irq().is_none_or(|irq| irq.release())
    }

    fn mask(&self) {
        self.irq().inspect(|irq| irq.mask());
    }

    fn unmask(&self) {
        self.irq().inspect(|irq| irq.unmask());
    }

    fn acknowledge(&self) {
        self.irq().inspect(|irq| irq.acknowledge());
    }
}

/// The fields are dropped in order.
#[derive(Default)]
struct Found {
    _ppis: Option<hotplug::Registration<Ppis>>,
    _interrupt: Option<irq::Registration<EtrStreams>>,
    kept: KVec<Reservation<Cti>>,
    has_looked: bool,
}

// All that is pinned lies behind a pointer, which not every kernel's pointers say.
impl Unpin for Found {}

/// Finds and requests an ETR's interrupt, at its probe or once a late CTI has had its own.
#[pin_data]
pub(super) struct Finder {
    #[pin]
    found: Mutex<Found>,
    etr: ARef<Device>,
    helpers: Arc<Helpers>,
    sink: Arc<SinkInfo>,
    streams: Arc<EtrStreams>,
    watermark: Arc<Watermark>,
}

impl Finder {
    pub(super) fn new(
        etr: ARef<Device>,
        helpers: Arc<Helpers>,
        sink: Arc<SinkInfo>,
        streams: Arc<EtrStreams>,
        watermark: Arc<Watermark>,
    ) -> Result<Arc<Self>> {
        let finder = pin_init!(Self {
            found <- new_mutex!(Found::default()),
            etr,
            helpers,
            sink,
            streams,
            watermark,
        });
        Arc::pin_init(finder, GFP_KERNEL)
    }

    fn find(&self, found: &mut Found) -> Result<(), NoRoute> {
        let way = &self.watermark.way;
        if way.get().is_none() {
            let (helpers, kept) = (&self.helpers, &mut found.kept);
            let route = Search { helpers, kept }.find(self.etr.fwnode().ok_or(ENODEV)?);
            if !matches!(route, Err(NOT_READY)) {
                found.kept.clear();
            }
            let route = route?;
            found._ppis = BoundRoute::follow_cpus(&route).or(Err(NO_HOTPLUG))?;
            way.set(Way::Route(route));
        }
        let request = |way: &Way| irq::Registration::new(way.line().clone(), self.streams.clone());
        found._interrupt = way.get().and_then(|way| request(way).ok());
        // Only a try, which a session that has begun meanwhile makes needless.
        match found.has_looked {
            true => self.watermark.name().map(drop).ok_or(NO_INTERRUPT),
            false => self.watermark.connect().map(drop),
        }
    }
}

impl Subscriber for Finder {
    fn try_again(&self) {
        let found = &mut *self.found.lock();
        if found.has_looked && found.kept.is_empty() {
            return;
        }
        let name = &*self.sink.name;
        match self.find(found) {
            Ok(()) => pr_info!(
                "{name}: {} mode\n",
                self.watermark.name().unwrap_or("timer")
            ),
            Err(NOT_READY) if found.has_looked => {}
            Err(obstacle) => pr_info!("{name}: timer mode: {}\n", obstacle.0),
        }
        found.has_looked = true;
    }
}
