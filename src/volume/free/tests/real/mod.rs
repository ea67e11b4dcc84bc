//! Disks that mkfs made and a mounted kernel aged. The proof of a survey is that it matches the
//! filesystem's own tools, and that zeroing its ranges harms neither the checker nor any file.

mod btrfs;
mod ext;
mod lvm;
mod ntfs;
mod rig;
mod table;
mod xfs;
