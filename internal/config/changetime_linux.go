package config

import (
	"io/fs"
	"syscall"
	"time"
)

// changeTime is the inode's, since cp -p and rsync set the time of modification back.
func changeTime(info fs.FileInfo) time.Time {
	return time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix())
}
