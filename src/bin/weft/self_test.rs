//! `weft self-test`: checked tagged messages between two endpoints of one thread.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use weft_fi::base::sys;

use crate::{
    client::{Address, Endpoint, Envelope, Offer, Request, Span},
    provider::Provider,
};

const WARM_UP_MESSAGES: u64 = 1000;
const WARM_UP_BYTES: usize = 4 << 20;
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Options {
    /// A provider's name and then any VARIABLE=VALUE
    #[arg(short, long, default_value = "weft")]
    provider: Provider,
    /// Bytes in a message
    #[arg(long, default_value = "8", value_parser = crate::bench::parse_size)]
    size: usize,
    /// Messages to send after the warm-up
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
    messages: u64,
}

pub fn run(options: &Options) -> Result<()> {
    // SAFETY: `main` comes straight here, with one thread.
    unsafe { options.provider.enter_environment() }?;
    let Options { provider, size, messages } = options;
    check(&provider.name, *size, *messages)?;
    println!("{provider}: {messages} messages of {size} B arrived");
    Ok(())
}

/// Sends `messages` of `size` bytes through `provider`, and checks what arrives.
pub fn check(provider: &str, size: usize, messages: u64) -> Result<()> {
    let request = Request { message_size: size, ..Request::new(provider, sys::FI_TAGGED) };
    let offer = Offer::find(&request)?;
    let (mut sender, mut receiver) = (offer.open(size, 1)?, offer.open(size, 1)?);
    let to = sender.insert(&receiver.name()?)?;
    receiver.insert(&sender.name()?)?;
    let mut pair = Pair { sender, receiver, to, span: Span { offset: 0, len: size } };

    for seed in 1..=WARM_UP_MESSAGES.min(WARM_UP_BYTES.div_ceil(size.max(1)) as u64) {
        pair.sender.memory().fill(pair.span, seed);
        pair.pass_one()?;
        pair.receiver.memory().check(pair.span, seed)?;
    }
    pair.sender.memory().fill(pair.span, 0);
    pair.pass_counted(messages)?;
    pair.receiver.memory().check(pair.span, 0)
}

struct Pair {
    sender: Endpoint,
    receiver: Endpoint,
    to: Address,
    span: Span,
}

impl Pair {
    /// `ci/instructions` counts what runs inside this function, which it finds by name.
    #[inline(never)]
    fn pass_counted(&mut self, messages: u64) -> Result<()> {
        (0..messages).try_for_each(|_| self.pass_one())
    }

    #[inline(always)]
    fn pass_one(&mut self) -> Result<()> {
        let (span, tag) = (self.span, Some(1));
        let from = Envelope { peer: sys::FI_ADDR_UNSPEC, tag };
        let to = Envelope { peer: self.to, tag };
        self.until(|pair| pair.receiver.try_receive(0, span, from))?;
        if span.len <= self.sender.inject_size() {
            self.until(|pair| pair.sender.try_inject(span, to))?;
        } else {
            self.until(|pair| pair.sender.try_send(0, span, to))?;
        }
        // Polling the sender as well lets it flush, as a sender that goes on to wait would.
        self.poll()?;
        self.until(|pair| Ok(!pair.sender.is_pending(0) && !pair.receiver.is_pending(0)))?;
        self.receiver.check_length(0, span.len)
    }

    #[inline(always)]
    fn poll(&mut self) -> Result<()> {
        self.sender.poll()?;
        self.receiver.poll().map(drop)
    }

    #[inline(always)]
    fn until(&mut self, done: impl Fn(&mut Self) -> Result<bool>) -> Result<()> {
        let mut since = None;
        while !done(self)? {
            let waited = since.get_or_insert_with(Instant::now).elapsed();
            ensure!(waited < PATIENCE, "a message did not arrive within {PATIENCE:?}");
            self.poll()?;
        }
        Ok(())
    }
}
