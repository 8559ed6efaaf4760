//! Device memory that lives on the host. Its bytes are scrambled, so only its copies can reach
//! them, and a copy has no effect until it is waited for.

use raben::device::{Memory, Rows};
use raben::{Element, Error};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

const SCRAMBLE: u8 = 0x5a;

#[derive(Clone)]
pub struct Sealed {
    bytes: Arc<Mutex<Vec<u8>>>,
    pub tally: Arc<Tally>,
}

#[derive(Default)]
pub struct Tally {
    /// The stages that have been made, those that exist, and the most that did at once.
    pub made: AtomicUsize,
    pub live: AtomicUsize,
    pub peak: AtomicUsize,
    /// With a number above zero, that stage cannot be made.
    pub fails_at: AtomicUsize,
}

pub struct Stage {
    bytes: Vec<u8>,
    downloads: Vec<(usize, Vec<u8>)>,
    uploads: Vec<(Rows, usize)>,
    tally: Arc<Tally>,
}

impl Sealed {
    pub fn new<T: Element>(elements: &[T]) -> Self {
        let bytes = bytemuck::cast_slice::<T, u8>(elements).iter().map(|byte| byte ^ SCRAMBLE);
        Self { bytes: Arc::new(Mutex::new(bytes.collect())), tally: Arc::default() }
    }

    pub fn elements<T: bytemuck::Pod>(&self) -> Vec<T> {
        let bytes = self.bytes.lock().unwrap();
        bytemuck::pod_collect_to_vec(&Vec::from_iter(bytes.iter().map(|byte| byte ^ SCRAMBLE)))
    }
}

fn starts(rows: Rows) -> impl Iterator<Item = usize> {
    assert!(rows.count > 0 && rows.pitch >= rows.width);
    (0..rows.count).map(move |row| rows.start + row * rows.pitch)
}

impl Memory for Sealed {
    type Stage = Stage;

    fn size(&self) -> usize {
        self.bytes.lock().unwrap().len()
    }

    fn check(&self) -> Result<(), Error> {
        Ok(())
    }

    fn stage(&self, len: usize) -> Result<Stage, Error> {
        let tally = Arc::clone(&self.tally);
        if tally.made.fetch_add(1, Relaxed) + 1 == tally.fails_at.load(Relaxed) {
            return Err(Error::Device { problem: "the device is exhausted".into() });
        }
        tally.peak.fetch_max(tally.live.fetch_add(1, Relaxed) + 1, Relaxed);
        Ok(Stage { bytes: vec![0xee; len], downloads: Vec::new(), uploads: Vec::new(), tally })
    }

    fn download(&self, rows: Rows, to: &mut Stage, at: usize) -> Result<(), Error> {
        let (bytes, mut packed) = (self.bytes.lock().unwrap(), Vec::new());
        starts(rows).for_each(|start| packed.extend_from_slice(&bytes[start..][..rows.width]));
        packed.iter_mut().for_each(|byte| *byte ^= SCRAMBLE);
        to.downloads.push((at, packed));
        Ok(())
    }

    fn upload(&mut self, rows: Rows, from: &mut Stage, at: usize) -> Result<(), Error> {
        from.uploads.push((rows, at));
        Ok(())
    }

    fn wait<'a>(&self, stage: &'a mut Stage) -> Result<&'a mut [u8], Error> {
        for (at, packed) in stage.downloads.drain(..) {
            stage.bytes[at..][..packed.len()].copy_from_slice(&packed);
        }
        let mut bytes = self.bytes.lock().unwrap();
        for (rows, at) in stage.uploads.drain(..) {
            for (start, row) in starts(rows).zip(stage.bytes[at..].chunks(rows.width)) {
                bytes[start..].iter_mut().zip(row).for_each(|(to, from)| *to = from ^ SCRAMBLE);
            }
        }
        Ok(&mut stage.bytes)
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.tally.live.fetch_sub(1, Relaxed);
    }
}
