//! Which hosts a job runs on, and which ranks go where.

use anyhow::{Context, Result, bail, ensure};
use raben::transport::MAX_RANKS;
use std::net::{Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::ops::Range;
use std::path::Path;

const MOST_KIBIBYTES: u64 = 4 << 10;

/// Hosts and their slots, in the order that they were first named.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hosts(Vec<(String, usize)>);

impl Hosts {
    pub fn from_list(list: &str) -> Result<Self> {
        Self::of(list.split(',').map(|entry| (format!("`{}`", entry.trim()), entry)))
    }

    pub fn from_file(path: &Path) -> Result<Self> {
        let read = || Self::from_text(&raben::read_text(path, MOST_KIBIBYTES)?);
        read().with_context(|| format!("cannot read the hostfile `{}`", path.display()))
    }

    pub fn slots(&self) -> usize {
        self.0.iter().map(|(_, slots)| slots).sum()
    }

    /// Fills the hosts in order. More ranks than slots are shared out in proportion to them.
    pub fn place(&self, ranks: usize) -> impl Iterator<Item = (&str, Range<usize>)> {
        let (total, mut before) = (self.slots(), 0);
        let edge = move |slots: usize| {
            if ranks > total { (slots * ranks).div_ceil(total) } else { slots.min(ranks) }
        };
        let shares = self.0.iter().map(move |(host, slots)| {
            before += slots;
            (host.as_str(), edge(before - slots)..edge(before))
        });
        shares.filter(|(_, ranks)| !ranks.is_empty())
    }

    fn from_text(text: &str) -> Result<Self> {
        // Files that have been joined have a byte-order mark for each.
        let text = text.replace('\u{feff}', "");
        let lines = text.lines().flat_map(|line| line.split('\r')).zip(1..);
        Self::of(lines.map(|(line, number)| {
            (format!("line {number}"), line.split('#').next().unwrap_or_default())
        }))
    }

    fn of<'a>(entries: impl Iterator<Item = (String, &'a str)>) -> Result<Self> {
        let mut hosts = Self::default();
        for (place, entry) in entries.filter(|(_, entry)| !entry.trim().is_empty()) {
            let (name, slots) = parse(entry).context(place)?;
            match hosts.0.iter_mut().find(|(known, _)| known.eq_ignore_ascii_case(&name)) {
                Some((_, known)) => *known += slots,
                None => hosts.0.push((name, slots)),
            }
            ensure!(hosts.0.len() <= MAX_RANKS, "there are more than {MAX_RANKS} hosts");
        }
        ensure!(hosts.slots() > 0, "no host has a slot");
        Ok(hosts)
    }
}

/// `host`, `host:4` or `host slots=4`, where an IPv6 address with a count goes in brackets.
fn parse(entry: &str) -> Result<(String, usize)> {
    let entry = entry
        .split(['=', ':'])
        .map(str::trim)
        .zip(entry.matches(['=', ':']).chain([""]))
        .fold(String::new(), |text, (part, mark)| text + part + mark);
    let mut words = entry.split_whitespace();
    let first = words.next().unwrap_or_default();
    let (name, counts) = match first.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some(bracketed) => bracketed,
        None if first.parse::<Ipv6Addr>().is_ok() => (first, ""),
        None => first.split_once(':').unwrap_or((first, "")),
    };
    ensure!(!name.contains('['), "write out {name:?}, as `scontrol show hostnames` does");
    let is_fine = |letter: char| letter.is_ascii_alphanumeric() || "._-@:%".contains(letter);
    ensure!(
        !name.is_empty() && !name.starts_with('-') && name.chars().all(is_fine),
        "{name:?} is not a host's name"
    );

    let (mut slots, mut most) = (None, None);
    for word in counts.split(':').filter(|word| !word.is_empty()).chain(words) {
        let (key, value) = word.split_once('=').unwrap_or(("slots", word));
        let count =
            value.parse::<u16>().with_context(|| format!("expected `slots=N`, and not {word:?}"));
        match key.to_ascii_lowercase().as_str() {
            "slots" | "cpu" | "count" | "np" if slots.is_none() => slots = Some(count?),
            "max_slots" | "max-slots" => most = Some(count?),
            "binding" | "ifhn" => {}
            _ => bail!("expected one `slots=N`, and not {word:?}"),
        }
    }
    Ok((name.into(), slots.or(most).unwrap_or(1).into()))
}

/// A host is this one if it has its name, or one of its addresses.
pub fn is_local(host: &str) -> bool {
    let own = rustix::system::uname().nodename().to_string_lossy().into_owned();
    // Connecting sends nothing. It only asks which of its addresses this host would use.
    let source = |to: SocketAddr| {
        let socket = UdpSocket::bind(if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
        socket.connect(to).and_then(|()| socket.local_addr())
    };
    let is_ours =
        |to: SocketAddr| to.ip().is_loopback() || source(to).is_ok_and(|from| from.ip() == to.ip());
    [own.as_str(), own.split('.').next().unwrap_or_default()]
        .iter()
        .any(|name| name.eq_ignore_ascii_case(host))
        || !host.contains('@')
            && (host, 1).to_socket_addrs().is_ok_and(|mut addresses| addresses.any(is_ours))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(slots: &[(&str, usize)]) -> Hosts {
        Hosts(slots.iter().map(|&(name, slots)| (name.into(), slots)).collect())
    }

    #[test]
    fn every_form_of_hostfile_reads_alike() {
        let texts = [
            "a slots=3\nb slots=1 max_slots=8\n",
            "# rack 1\r\n a:3 # fast\r\n\r\nb",
            "a\nb\nA\na",
            "a np=3\n\u{feff}b",
            "a\tslots = 2\rb : 1\ra:1:ifhn=a-ib",
        ];
        for text in texts {
            assert_eq!(Hosts::from_text(text).unwrap(), hosts(&[("a", 3), ("b", 1)]), "{text:?}");
        }
        let list = Hosts::from_list("[fd00::1]:4, fd00::2,me@10.0.0.1:2,").unwrap();
        assert_eq!(list, hosts(&[("fd00::1", 4), ("fd00::2", 1), ("me@10.0.0.1", 2)]));
    }

    #[test]
    fn a_file_with_a_byte_order_mark_reads_like_one_without() {
        let path = std::env::temp_dir().join(format!("raben-hosts-{}", std::process::id()));
        let wide: Vec<u8> = "\u{feff}a:2\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in ["\u{feff}a:2\n".as_bytes(), &wide] {
            std::fs::write(&path, bytes).unwrap();
            assert_eq!(Hosts::from_file(&path).unwrap(), hosts(&[("a", 2)]));
        }
        std::fs::remove_file(path).unwrap();
    }

    #[test]
    fn mistakes_name_their_line() {
        let cases = [
            ("a\nb slots=many", "line 2: expected `slots=N`"),
            ("a b c", "line 1: expected `slots=N`"),
            ("a:2 slots=3", "line 1: expected one `slots=N`"),
            ("-oProxyCommand", "line 1: \"-oProxyCommand\" is not a host's name"),
            ("a;reboot", "line 1: \"a;reboot\" is not a host's name"),
            ("node[01-02]", "line 1: write out \"node[01-02]\""),
            ("# none\na:0", "no host has a slot"),
        ];
        for (text, start) in cases {
            let error = format!("{:#}", Hosts::from_text(text).unwrap_err());
            assert!(error.starts_with(start), "{error}");
        }
    }

    #[test]
    fn ranks_fill_the_slots_and_then_spread_evenly() {
        let two = hosts(&[("a", 2), ("b", 1)]);
        assert_eq!(Vec::from_iter(two.place(1)), [("a", 0..1)]);
        assert_eq!(Vec::from_iter(two.place(3)), [("a", 0..2), ("b", 2..3)]);
        assert_eq!(Vec::from_iter(two.place(6)), [("a", 0..4), ("b", 4..6)]);
    }
}
