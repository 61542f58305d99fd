//! What must hold for any input to each of weft's decoders.
//!
//! `ci/fuzz` searches for inputs with libFuzzer, and `tests/decoders.rs` tries seeded random ones.

mod frames;
mod stream;

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

pub use frames::frames;
pub use stream::{stream, stream_bytes};
use weft_fi::{
    base::settings::{Settings, TABLE},
    protocol::wire::VERSION,
    session::{Binding, Listener, Name},
};

/// An input, read as a series of choices. Past its end, each is 0.
struct Choices<'a>(&'a [u8]);

impl Choices<'_> {
    fn is_over(&self) -> bool {
        self.0.is_empty()
    }

    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    fn below(&mut self, limit: usize) -> usize {
        let high = if limit > 256 { self.byte() } else { 0 };
        usize::from(u16::from_be_bytes([high, self.byte()])) % limit
    }

    fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        among[self.below(among.len())]
    }

    /// Mostly `likely`, so that an input gets past the first checks.
    fn usually(&mut self, likely: u64) -> u64 {
        match self.below(32) {
            31 => u64::from_le_bytes(std::array::from_fn(|_| self.byte())),
            30 => u64::MAX - self.below(4) as u64,
            29 => likely.wrapping_add(1),
            _ => likely,
        }
    }
}

/// A caller that lacks the secret is never admitted, and is told no more than a hello and a no.
pub fn handshake(input: &[u8]) {
    static HAS_ADMITTED: AtomicBool = AtomicBool::new(false);
    static LISTENER: LazyLock<(SocketAddr, Listener)> = LazyLock::new(|| {
        let settings = Settings::parse(|row| match row.name {
            "transports" => Some("tcp".into()),
            "iface" => Some("127.0.0.1/32".into()),
            _ => None,
        });
        let settings = Arc::new(settings.unwrap());
        let binding = Binding::listen(None, &settings).unwrap();
        let address = binding.name.places()[0];
        let admit = |_, _| HAS_ADMITTED.store(true, Relaxed);
        (address, Listener::start(binding, None, &settings, admit).unwrap())
    });

    let mut choices = Choices(input);
    let start = [*b"weft", VERSION.to_le_bytes()].concat();
    let bytes = [&start[..choices.pick(&[8, 8, 4, 0])], choices.0].concat();
    let (mut line, mut answer) = (TcpStream::connect(LISTENER.0).unwrap(), Vec::new());
    // The listener may hang up at any point.
    let _ = line.write_all(&bytes).and_then(|()| line.shutdown(Shutdown::Write));
    let _ = line.read_to_end(&mut answer);
    assert!(answer.len() <= 64 && answer.iter().skip(32).all(|&byte| byte == 0));
    assert!(!HAS_ADMITTED.load(Relaxed));
}

/// Bytes that are a name stay the same name, and print as one line.
pub fn names(input: &[u8]) {
    let Some(name) = Name::decode(input) else { return };
    assert_eq!(Name::len_of([input[0], input[1]]), Some(name.encoded_len()));
    let again = Name::decode(&name.encode()).unwrap();
    assert_eq!((again.key(), again.places()), (name.key(), name.places()));
    assert!(name.to_string().bytes().all(|byte| byte.is_ascii_graphic()));
}

/// A value is taken, or refused in one line that names its variable.
pub fn settings(input: &[u8]) {
    let mut choices = Choices(input);
    let setting = &TABLE[choices.below(TABLE.len())];
    let text = String::from_utf8_lossy(choices.0);
    if let Err(wrong) = Settings::parse(|row| (row.name == setting.name).then(|| text.to_string()))
    {
        let line = wrong.to_string();
        assert!(line.starts_with(&setting.variable()) && !line.contains('\n'));
    }
}
