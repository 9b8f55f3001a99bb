//! Reads of this process's memory that fail instead of faulting.

/// On aarch64, a kernel is built for pages of 4, 16 or 64 KiB.
pub fn page_bytes() -> usize {
    // SAFETY: sysconf touches no memory of ours.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Fills `buffer` from `avma` on, as far as memory is readable, and returns how many bytes that is.
pub fn read_prefix(avma: u64, buffer: &mut [u8]) -> usize {
    if super::seccomp::PROCESS_VM_READV.is_fatal() {
        return 0;
    }
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: avma as *mut _, iov_len: buffer.len() };
    // SAFETY: the kernel checks the remote range, and writes only to `buffer`.
    let copied = unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) };
    copied.try_into().unwrap_or(0)
}

pub fn read_bytes(avma: u64, length: usize) -> Option<Vec<u8>> {
    super::allocator::ensure_room_for(length);
    let mut bytes = vec![0; length];
    (read_prefix(avma, &mut bytes) == length).then_some(bytes)
}

pub fn read_words<const N: usize>(avma: u64) -> Option<[u64; N]> {
    let bytes = read_bytes(avma, N * 8)?;
    let (words, _) = bytes.as_chunks();
    Some(std::array::from_fn(|index| u64::from_ne_bytes(words[index])))
}
