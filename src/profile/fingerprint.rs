use serde::{Deserialize, Serialize};

/// Of a source file, as it was when it ran. Recordings store it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fingerprint {
    pub bytes: u64,
    pub sha256: [u8; 32],
    /// Someone who only knows a file's text does not know this, and so cannot ask a report whether the reader has it.
    pub folder_inode: u64,
}
