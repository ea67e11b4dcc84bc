//! Disks that mkfs made and a mounted kernel aged. The proof of a survey is that it matches the
//! filesystem's own tools, and that zeroing its ranges harms neither the checker nor any file.

mod ext;
mod rig;
mod table;
mod xfs;
