//! Loop devices and mounts that a test made, and that end with it.

use std::{
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use tempfile::TempDir;

use crate::{sh, try_sh};

/// Its node is private, so that no command can outlive the attachment and reach whatever takes
/// the number next.
pub struct Device {
    node: PathBuf,
    kernel_name: String,
    _directory: TempDir,
}

impl Device {
    /// `options` are those of `losetup`.
    pub fn attach(backing: impl AsRef<Path>, options: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let backing = backing.as_ref().display();
        let kernel_name = sh(&format!("losetup --find --show {options} {backing}")).trim().into();
        let device =
            Self { node: directory.path().join("device"), kernel_name, _directory: directory };
        sh(&format!("chmod 755 {}", device._directory.path().display()));
        device.run(&format!("cp -a {}", device.kernel_name));
        device
    }

    /// Its path in `/dev`, where alone LVM looks.
    pub fn kernel_name(&self) -> &str {
        &self.kernel_name
    }

    pub fn path(&self) -> &Path {
        &self.node
    }

    /// Runs `command` with the device as its last argument.
    #[track_caller]
    pub fn run(&self, command: &str) -> String {
        sh(&format!("{command} {}", self.node.display()))
    }

    pub fn mount(&self, options: &str) -> Mount {
        Mount::new(&format!("-o {options} {}", self.kernel_name))
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        try_sh(&format!("losetup --detach {}", self.kernel_name));
    }
}

pub struct Mount(TempDir);

impl Mount {
    /// `arguments` are those of `mount`, without the mount point.
    pub fn new(arguments: &str) -> Self {
        Self::with(&format!("mount {arguments}"))
    }

    /// `command` takes the mount point as its last argument.
    pub fn with(command: &str) -> Self {
        let point = TempDir::new().unwrap();
        sh(&format!("{command} {}", point.path().display()));
        Self(point)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Runs `command` with the mount point as its last argument.
    #[track_caller]
    pub fn run(&self, command: &str) -> String {
        sh(&format!("{command} {}", self.path().display()))
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        // Between fork and exec, another test's child holds this test's open files.
        let unmounted = (0..100).any(|attempt| {
            thread::sleep(Duration::from_millis(attempt));
            try_sh(&format!("umount {}", self.path().display())).status.success()
        });
        assert!(unmounted || thread::panicking());
    }
}
