//! `fid_ep`: endpoints, their contexts, and their aliases.

use std::{
    ffi::c_void,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::{
    address_vector::Av,
    atomic,
    call::{self, missing1, missing2, missing5, status},
    collective,
    completion::Cq,
    connection,
    counter::Counter,
    datagram,
    domain::Domain,
    event_queue::Eq,
    handle::{Handle, Hold, object, table},
    info, message, options,
    passive::{self, Adopted},
    rma, tagged,
};
use crate::{
    base::{
        error::{Error, Result},
        sys::*,
    },
    fabric::{
        context::{ContextRef, SharedReceiver},
        endpoint::Endpoint,
        negotiate::{RX_OP_FLAGS, TX_OP_FLAGS},
        part::Part,
    },
};

/// What a `fid_ep` stands for.
pub enum Role {
    /// With the connection request that it was opened for, if it was.
    Plain(Box<Endpoint>, Option<Adopted>),
    Scalable(Arc<Endpoint>),
    Part(Part),
    SharedReceiver(SharedReceiver),
}

pub struct Ep {
    pub context: ContextRef,
    tx_flags: AtomicU64,
    rx_flags: AtomicU64,
    /// Shared with its aliases.
    pub role: Arc<Role>,
}

object!(Ep: fid_ep, bind: bind, control: control, ops_open: datagram::open_ops);

/// Any endpoint may transmit at any time, so there is nothing to share.
pub struct SharedTransmitter;

object!(SharedTransmitter: fid_stx);

static OPS: fi_ops_ep = fi_ops_ep {
    cancel: Some(cancel),
    setopt: Some(options::set),
    tx_ctx: Some(open_transmitter),
    rx_ctx: Some(open_receiver),
    ..PLAIN_OPS
};

/// The table of an object that only has options to read.
pub const PLAIN_OPS: fi_ops_ep = fi_ops_ep {
    size: size_of::<fi_ops_ep>(),
    cancel: Some(missing2),
    getopt: Some(options::get),
    setopt: Some(missing5),
    tx_ctx: Some(missing5),
    rx_ctx: Some(missing5),
    rx_size_left: Some(missing1),
    tx_size_left: Some(missing1),
};

impl Ep {
    fn new(role: Role, tx_flags: u64, rx_flags: u64) -> Self {
        let context = match &role {
            Role::Plain(endpoint, _) => endpoint.context(),
            Role::Scalable(endpoint) => endpoint.context(),
            Role::Part(Part { context, .. }) | Role::SharedReceiver(SharedReceiver(context)) => {
                context.clone()
            }
        };
        Self {
            context,
            tx_flags: (tx_flags & TX_OP_FLAGS).into(),
            rx_flags: (rx_flags & RX_OP_FLAGS).into(),
            role: role.into(),
        }
    }

    fn into_handle(self, class: u32, context: *mut c_void, parent: Hold) -> *mut fid_ep {
        Handle::create(self, (class, context), vec![parent], |fid| fid_ep {
            fid,
            ops: table(&OPS),
            cm: table(&connection::OPS),
            msg: table(&message::OPS),
            rma: table(&rma::OPS),
            tagged: table(&tagged::OPS),
            atomic: table(&atomic::OPS),
            collective: table(&collective::OPS),
        })
    }

    /// The flags of the transmit calls that take none.
    #[inline(always)]
    pub fn tx_flags(&self) -> u64 {
        self.tx_flags.load(Relaxed) & TX_OP_FLAGS
    }

    /// The flags of the receive calls that take none.
    #[inline(always)]
    pub fn rx_flags(&self) -> u64 {
        self.rx_flags.load(Relaxed) & RX_OP_FLAGS
    }

    /// The endpoint that it is, or is a context of.
    pub fn endpoint(&self) -> Result<&Endpoint> {
        match &*self.role {
            Role::Plain(endpoint, _) => Ok(endpoint),
            Role::Scalable(endpoint) | Role::Part(Part { endpoint, .. }) => Ok(endpoint),
            Role::SharedReceiver(_) => Err(Error::NOT_IMPLEMENTED),
        }
    }

    /// The defaults of the one direction that `flags` name, and the flags that they may have.
    fn defaults(&self, flags: u64) -> Result<(&AtomicU64, u64)> {
        match flags & (FI_TRANSMIT | FI_RECV) {
            FI_TRANSMIT => Ok((&self.tx_flags, TX_OP_FLAGS)),
            FI_RECV => Ok((&self.rx_flags, RX_OP_FLAGS)),
            _ => Err(Error::INVALID),
        }
    }

    fn set_defaults(&self, flags: u64) -> Result<()> {
        let (defaults, allowed) = self.defaults(flags)?;
        let flags = flags & !(FI_TRANSMIT | FI_RECV);
        if flags & !allowed == 0 {
            Ok(defaults.store(flags, Relaxed))
        } else {
            Err(Error::BAD_FLAGS)
        }
    }
}

pub unsafe extern "C" fn open<const IS_SCALABLE: bool>(
    domain: *mut fid_domain,
    described: *mut fi_info,
    out: *mut *mut fid_ep,
    context: *mut c_void,
) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_endpoint` requires.
        let (domain, mut info, out) = unsafe {
            (Handle::<Domain>::of(domain), info::read(call::input(described)?)?, call::output(out)?)
        };
        let (handle, tx_flags, rx_flags) =
            (info.handle as *mut fid, info.tx.op_flags, info.rx.op_flags);
        // SAFETY: the arguments are as `fi_endpoint` requires.
        if let Ok(passive) = unsafe { Handle::<passive::Pep>::checked(handle) } {
            info.source = Some(passive.0.surrender()?);
        }
        let endpoint = Endpoint::open(&domain.domain, info, IS_SCALABLE)?;
        let (role, class) = match IS_SCALABLE {
            true => (Role::Scalable(endpoint.into()), FI_CLASS_SEP),
            // SAFETY: the arguments are as `fi_endpoint` requires.
            false => (Role::Plain(endpoint.into(), unsafe { Adopted::take(handle) }), FI_CLASS_EP),
        };
        *out = Ep::new(role, tx_flags, rx_flags).into_handle(class, context, domain.hold());
        Ok(())
    })
}

/// # Safety
/// As for `fi_tx_context` and `fi_rx_context`.
unsafe fn open_part(
    parent: *mut fid_ep,
    index: i32,
    class: u32,
    flags: Option<u64>,
    out: *mut *mut fid_ep,
    context: *mut c_void,
) -> Result<()> {
    // SAFETY: by the contract above.
    let (parent, out) = unsafe { (Handle::<Ep>::of(parent), call::output(out)?) };
    let Role::Scalable(endpoint) = &*parent.role else { return Err(Error::NOT_IMPLEMENTED) };
    let part = endpoint.open_context(index as usize, class == FI_CLASS_RX_CTX)?;
    let ep = Ep::new(
        Role::Part(part),
        flags.unwrap_or(parent.tx_flags()),
        flags.unwrap_or(parent.rx_flags()),
    );
    *out = ep.into_handle(class, context, parent.hold());
    Ok(())
}

unsafe extern "C" fn open_transmitter(
    parent: *mut fid_ep,
    index: i32,
    attr: *mut fi_tx_attr,
    out: *mut *mut fid_ep,
    context: *mut c_void,
) -> i32 {
    // SAFETY: the arguments are as `fi_tx_context` requires.
    status(|| unsafe {
        open_part(
            parent,
            index,
            FI_CLASS_TX_CTX,
            attr.as_ref().map(|attr| attr.op_flags),
            out,
            context,
        )
    })
}

unsafe extern "C" fn open_receiver(
    parent: *mut fid_ep,
    index: i32,
    attr: *mut fi_rx_attr,
    out: *mut *mut fid_ep,
    context: *mut c_void,
) -> i32 {
    // SAFETY: the arguments are as `fi_rx_context` requires.
    status(|| unsafe {
        open_part(
            parent,
            index,
            FI_CLASS_RX_CTX,
            attr.as_ref().map(|attr| attr.op_flags),
            out,
            context,
        )
    })
}

pub unsafe extern "C" fn open_shared_transmitter(
    domain: *mut fid_domain,
    _: *mut fi_tx_attr,
    out: *mut *mut fid_stx,
    context: *mut c_void,
) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_stx_context` requires.
        let (domain, out) = unsafe { (Handle::<Domain>::of(domain), call::output(out)?) };
        *out = Handle::create(
            SharedTransmitter,
            (FI_CLASS_STX_CTX, context),
            vec![domain.hold()],
            |fid| fid_stx { fid, ops: table(&PLAIN_OPS) },
        );
        Ok(())
    })
}

pub unsafe extern "C" fn open_shared_receiver(
    domain: *mut fid_domain,
    attr: *mut fi_rx_attr,
    out: *mut *mut fid_ep,
    context: *mut c_void,
) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_srx_context` requires.
        let (domain, attr, out) = unsafe {
            (
                Handle::<Domain>::of(domain),
                attr.as_ref().copied().unwrap_or_default(),
                call::output(out)?,
            )
        };
        let role = Role::SharedReceiver(SharedReceiver::open(&domain.domain));
        *out =
            Ep::new(role, 0, attr.op_flags).into_handle(FI_CLASS_SRX_CTX, context, domain.hold());
        Ok(())
    })
}

unsafe extern "C" fn bind(fid: *mut fid, other: *mut fid, flags: u64) -> i32 {
    // SAFETY: the arguments are as `fi_ep_bind` requires.
    let (ep, cq, counter, av) = unsafe {
        (
            Handle::<Ep>::of(fid),
            Handle::<Cq>::checked(other),
            Handle::<Counter>::checked(other),
            Handle::<Av>::checked(other),
        )
    };
    // SAFETY: the arguments are as `fi_ep_bind` requires.
    let (eq, receiver, transmitter) = unsafe {
        (
            Handle::<Eq>::checked(other),
            Handle::<Ep>::checked(other),
            Handle::<SharedTransmitter>::checked(other),
        )
    };
    status(|| {
        let is_scalable = matches!(*ep.role, Role::Scalable(_));
        if let (Ok(cq), false) = (cq, is_scalable) {
            ep.context.bind_cq(&cq.cq, flags).map(|()| ep.depend_on(cq))
        } else if let (Ok(counter), false) = (counter, is_scalable) {
            ep.context.bind_counter(&counter.counter, flags).map(|()| ep.depend_on(counter))
        } else if let Ok(av) = av {
            ep.endpoint()?.bind_av(&av.av).map(|()| ep.depend_on(av))
        } else if let Ok(eq) = eq {
            ep.endpoint()?.bind_events(eq.events.clone(), ep.subject()).map(|()| ep.depend_on(eq))
        } else if let (Ok(receiver), Role::Plain(endpoint, _)) = (receiver, &*ep.role) {
            let Role::SharedReceiver(shared) = &*receiver.role else { return Err(Error::INVALID) };
            endpoint.bind_shared_receiver(shared).map(|()| ep.depend_on(receiver))
        } else {
            transmitter.map(|transmitter| ep.depend_on(transmitter))
        }
    })
}

unsafe extern "C" fn control(fid: *mut fid, command: i32, argument: *mut c_void) -> i32 {
    // SAFETY: the arguments are as `fi_control` requires.
    let ep = unsafe { Handle::<Ep>::of(fid) };
    status(|| match command as u32 {
        FI_ENABLE => match &*ep.role {
            Role::Part(part) => part.enable(),
            Role::SharedReceiver(_) => Ok(()),
            Role::Plain(..) | Role::Scalable(_) => ep.endpoint()?.enable(),
        },
        FI_GETOPSFLAG => {
            // SAFETY: the arguments are as `fi_control` requires.
            let flags = unsafe { call::output(argument.cast::<u64>()) }?;
            Ok(*flags = ep.defaults(*flags)?.0.load(Relaxed))
        }
        // SAFETY: the arguments are as `fi_control` requires.
        FI_SETOPSFLAG => ep.set_defaults(*unsafe { call::input(argument.cast()) }?),
        FI_ALIAS => {
            // SAFETY: the arguments are as `fi_control` requires.
            let (flags, out) = unsafe {
                call::input(argument.cast::<fi_alias>())
                    .and_then(|alias| Ok((alias.flags, call::output(alias.fid)?)))
            }?;
            let alias = Ep {
                context: ep.context.clone(),
                tx_flags: ep.tx_flags().into(),
                rx_flags: ep.rx_flags().into(),
                role: ep.role.clone(),
            };
            alias.set_defaults(flags)?;
            Ok(*out =
                alias.into_handle(ep.fid.fid.fclass as u32, ep.fid.fid.context, ep.hold()).cast())
        }
        _ => Err(Error::NOT_IMPLEMENTED),
    })
}

unsafe extern "C" fn cancel(fid: *mut fid, context: *mut c_void) -> isize {
    // SAFETY: the arguments are as `fi_cancel` requires.
    status(|| Ok(unsafe { Handle::<Ep>::of(fid) }.context.cancel(context as usize)))
}
