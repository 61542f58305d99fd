//! How two endpoints prove to each other that they were meant to connect.
//!
//! ```text
//! caller                         listener
//!   Hello (version, id, nonce) ->
//!                              <- Hello
//!   Proof, its own name        ->
//!                              <- Proof
//! ```
//!
//! Each proof is a MAC of both hellos, under a key made from the listener's secret and the
//! `auth_key`. Neither crosses the wire, and the caller's name, with its own secret, is masked.

use std::io;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Key, Name, line::Line, name::MAX_NAME};
use crate::{base::error::Error, memory::region::AuthKey, os, protocol::wire::VERSION};

/// In the host's byte order, so that a peer of the other is a stranger.
const MAGIC: u32 = u32::from_le_bytes(*b"weft");

/// Who an endpoint is.
#[derive(Clone, Debug)]
pub struct Identity {
    /// Its name.
    pub name: Name,
    /// Its public id.
    pub id: u64,
    /// What both sides must have, or both lack.
    pub auth_key: Option<AuthKey>,
    /// It is a MSG endpoint or listens for them.
    pub is_connected: bool,
}

/// A peer that has proved itself.
#[derive(Clone, Copy, Debug)]
pub struct Acquaintance {
    /// Its name.
    pub name: Name,
    /// Its public id.
    pub id: u64,
}

/// Why a connection was not made.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The system's reason.
    #[error("{}", os::explain(.0))]
    Io(#[from] io::Error),
    /// Another program, or another endpoint, is there.
    #[error("something else answers there")]
    Stranger,
    /// The peer runs another version of weft.
    #[error("it speaks wire version {0}, and this is version {VERSION}")]
    Version(u32),
    /// The proofs differ.
    #[error("its auth_key, its secret or its endpoint type is different")]
    Denied,
    /// The peer gave up the session. Another would hide the messages that were lost with it.
    #[error("it has given up its session with this endpoint")]
    Over,
    /// The settings leave no transport between the two.
    #[error("no transport that both sides' FI_WEFT_TRANSPORTS allow reaches it")]
    NoTransport,
    /// Only RDMA may carry data, and for this reason it cannot.
    #[error("FI_WEFT_TRANSPORTS leaves out tcp, and {0}")]
    NoRdma(String),
}

impl Failure {
    /// Whether trying again may help.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() != io::ErrorKind::ConnectionRefused)
    }

    /// Whether this process or host has run out of something.
    pub fn is_shortage(&self) -> bool {
        matches!(self, Self::Io(error) if os::is_shortage(error) || error.kind() == io::ErrorKind::OutOfMemory)
    }

    /// What operations end in.
    pub fn error(&self) -> Error {
        match self {
            Self::Io(error) if self.is_shortage() => {
                Error::from_system(error).unwrap_or(Error::NO_MEMORY)
            }
            Self::Io(_) if self.is_transient() => Error::HOST_UNREACHABLE,
            Self::Over => Error::CONNECTION_RESET,
            Self::NoTransport | Self::NoRdma(_) => Error::HOST_UNREACHABLE,
            Self::Io(_) | Self::Stranger | Self::Version(_) | Self::Denied => {
                Error::CONNECTION_REFUSED
            }
        }
    }
}

/// The same in every version, so that a mismatch can be told.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Hello {
    magic: u32,
    version: u32,
    id: u64,
    nonce: [u8; 16],
}

impl Hello {
    fn new(id: u64) -> Self {
        Self { magic: MAGIC, version: VERSION, id, nonce: os::random() }
    }

    fn check(&self) -> Result<(), Failure> {
        match (self.magic, self.version) {
            (MAGIC, VERSION) => Ok(()),
            (MAGIC, version) => Err(Failure::Version(version)),
            _ => Err(Failure::Stranger),
        }
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Introduction {
    masked_name: [u8; MAX_NAME],
    proof: [u8; 32],
}

/// What only the two sides of one connection can compute.
struct Transcript(blake3::Hasher);

impl Transcript {
    fn new(listener: &Name, own: &Identity, hellos: [Hello; 2]) -> Self {
        let mut hasher = blake3::Hasher::new_derive_key("weft handshake");
        hasher
            .update(&listener.secret())
            .update(hellos.as_bytes())
            .update(&[own.is_connected.into()]);
        hasher.update(own.auth_key.as_ref().map_or(&[0; 32], |key| key.0.as_bytes()));
        Self(hasher)
    }

    fn proof(&self, role: &str, message: &[u8]) -> blake3::Hash {
        self.0.clone().update(role.as_bytes()).update(message).finalize()
    }

    fn mask(&self, name: &[u8]) -> [u8; MAX_NAME] {
        let mut masked = [0; MAX_NAME];
        self.0.clone().update(b"mask").finalize_xof().fill(&mut masked);
        masked.iter_mut().zip(name).for_each(|(mask, byte)| *mask ^= byte);
        masked
    }
}

/// The caller's side.
pub async fn call(line: &Line, own: &Identity, listener: &Name) -> Result<Acquaintance, Failure> {
    let hello = Hello::new(own.id);
    line.send(&hello, &[])?;
    let answer: Hello = line.receive().await?;
    answer.check()?;
    if matches!(listener.key(), Key::Id(id) if id != answer.id) {
        return Err(Failure::Stranger);
    }
    let transcript = Transcript::new(listener, own, [hello, answer]);
    let masked_name = transcript.mask(&own.name.encode());
    line.send(
        &Introduction { masked_name, proof: transcript.proof("caller", &masked_name).into() },
        &[],
    )?;
    let proof: [u8; 32] = line.receive().await?;
    if transcript.proof("listener", &[]) != proof {
        return Err(Failure::Denied);
    }
    Ok(Acquaintance { name: *listener, id: answer.id })
}

/// The listener's side.
pub async fn answer(line: &Line, own: &Identity) -> Result<Acquaintance, Failure> {
    let (hello, answer) = (line.receive::<Hello>().await?, Hello::new(own.id));
    if hello.magic == MAGIC {
        line.send(&answer, &[])?;
    }
    hello.check()?;
    let transcript = Transcript::new(&own.name, own, [hello, answer]);
    let Introduction { masked_name, proof } = line.receive().await?;
    let is_proved = transcript.proof("caller", &masked_name) == proof;
    let name = Name::decode(&transcript.mask(&masked_name));
    let name = name.filter(|name| {
        is_proved && (own.is_connected || !matches!(name.key(), Key::Id(id) if id != hello.id))
    });
    line.send(&name.map_or([0; 32], |_| transcript.proof("listener", &[]).into()), &[])?;
    Ok(Acquaintance { name: name.ok_or(Failure::Denied)?, id: hello.id })
}
