//! A user whose clock shows another date, or whose command is killed at a chosen write. Both take `LD_PRELOAD`, so they
//! have no effect on macOS.

use crate::support::User;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const SHIFT: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <time.h>
int clock_gettime(clockid_t clock, struct timespec *time) {
  int status = ((int (*)(clockid_t, struct timespec *))dlsym(RTLD_NEXT, "clock_gettime"))(clock, time);
  if (clock == CLOCK_REALTIME) time->tv_sec += atol(getenv("CLOCK_SHIFT_SECONDS"));
  return status;
}
"#;

const KILL: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
int raise(int);
static long calls;
#define KILLING(name) long name(long a, long b, long c, long d, long e) { \
  if (__atomic_add_fetch(&calls, 1, __ATOMIC_SEQ_CST) == atol(getenv("KILL_AT_WRITE"))) raise(9); \
  return ((long (*)(long, long, long, long, long))dlsym(RTLD_NEXT, #name))(a, b, c, d, e); \
}
"#;
const WRITES: [&str; 7] = ["write", "writev", "pwrite64", "fsync", "fdatasync", "rename", "linkat"];

static SHIFTER: LazyLock<PathBuf> = LazyLock::new(|| compile("clock-shift", SHIFT));
static KILLER: LazyLock<PathBuf> =
    LazyLock::new(|| compile("kill", &(KILL.to_owned() + &WRITES.map(|name| format!("KILLING({name})\n")).concat())));

fn compile(name: &str, source: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let library = folder.join(format!("{name}.so"));
    // Tests in another process may be using it, so it is replaced in one step.
    let draft = folder.join(format!("{name}-{}.so", std::process::id()));
    let builder = User::new();
    builder.write("source.c", source);
    builder.tool("cc", &["-shared", "-fPIC", "-fno-builtin", "-o", draft.to_str().unwrap(), "source.c", "-ldl"]);
    std::fs::rename(draft, &library).unwrap();
    library
}

/// The same user, whose command gets `kill -9` just before its write, sync or rename of this number, from 1.
pub fn killed_at_write(user: &User, number: usize) -> User {
    user.with("LD_PRELOAD", KILLER.to_str().unwrap()).with("KILL_AT_WRITE", &number.to_string())
}

/// The same user, at noon on `date`.
pub fn on_date(user: &User, date: &str) -> User {
    let noon: jiff::Timestamp = format!("{date}T12:00:00Z").parse().unwrap();
    let shift = noon.as_second() - jiff::Timestamp::now().as_second();
    user.with("LD_PRELOAD", SHIFTER.to_str().unwrap()).with("CLOCK_SHIFT_SECONDS", &shift.to_string())
}
