//! Text files, as people save them.

use std::io::{self, Read};
use std::path::Path;

/// A file of up to so many KiB, in UTF-8 or in the encoding that its byte-order mark names.
pub fn read_text(path: &Path, kibibytes: u64) -> io::Result<String> {
    let (mut bytes, most) = (Vec::new(), kibibytes << 10);
    std::fs::File::open(path)?.take(most + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > most {
        let (count, unit) = if kibibytes < 1024 { (kibibytes, "KiB") } else { (most >> 20, "MiB") };
        return Err(io::Error::other(format!("it has more than {count} {unit}")));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
