//! Proof that a peer belongs to the job.
//!
//! Each rank draws a key pair for the job, and only the public half goes through the rendezvous.
//! So every two ranks share a secret that was never sent, whoever listens to the launcher.

use crate::error::{Error, cannot};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use x25519_dalek::{PublicKey, StaticSecret};

pub(crate) type Key = [u8; 32];

pub(crate) struct KeyPair(StaticSecret);

impl KeyPair {
    pub fn draw() -> Result<Self, Error> {
        Ok(Self(random()?.into()))
    }

    pub fn public(&self) -> Key {
        PublicKey::from(&self.0).to_bytes()
    }

    pub fn shared_with(&self, public: Key) -> Key {
        self.0.diffie_hellman(&public.into()).to_bytes()
    }
}

pub(crate) fn random() -> Result<Key, Error> {
    let mut bytes = Key::default();
    getrandom::fill(&mut bytes).map_err(cannot("draw random bytes"))?;
    Ok(bytes)
}

pub(crate) fn prove(secret: &[u8], statement: &[&[u8]]) -> Key {
    mac(secret, statement).finalize().into_bytes().into()
}

/// Takes the same time wherever a proof goes wrong.
pub(crate) fn verify(secret: &[u8], statement: &[&[u8]], proof: &Key) -> bool {
    mac(secret, statement).verify_slice(proof).is_ok()
}

fn mac(secret: &[u8], statement: &[&[u8]]) -> Hmac<Sha256> {
    let mac = Hmac::new_from_slice(secret).expect("an HMAC takes a key of any length");
    statement.iter().fold(mac, Mac::chain_update)
}
