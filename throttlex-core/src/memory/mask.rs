//! A scope and a key in two words.

use siphasher::sip128::SipHasher13;

use crate::key_bytes::KeyBytes;
use crate::request::Scope;

impl Scope {
    /// A key under this scope in 128 bits. Two differ but for a chance of 2^-128, which nobody outside the
    /// process can improve on.
    #[doc(hidden)]
    #[inline(always)]
    pub fn mask(&self, key: &KeyBytes) -> [u64; 2] {
        let salt = self.salt();
        match key.as_words() {
            // Two kinds of operation, so that the compiler makes no slow vector of them.
            Some([low, high]) => [low ^ salt[0], high.wrapping_add(salt[1])],
            None => digest(salt, *key).into(),
        }
    }
}

/// Takes a copy, so that short keys need no address.
fn digest(salt: [u64; 2], key: KeyBytes) -> (u64, u64) {
    let digest = SipHasher13::new_with_keys(salt[0], salt[1]).hash(key.as_bytes());
    (digest.h1, digest.h2)
}
