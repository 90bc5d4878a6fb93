package crashfs

import "sync/atomic"

// shortage counts the causes of a lack of something.
type shortage struct{ causes atomic.Int32 }

func (s *shortage) begin() (end func()) {
	s.causes.Add(1)
	return func() { s.causes.Add(-1) }
}

func (s *shortage) lasts() bool { return s.causes.Load() > 0 }

// UseUpInodes has another program take every free inode, and all that are freed, until undo.
func (d *Disk) UseUpInodes() (undo func()) { return d.noInodes.begin() }

// UseUpDescriptors fails every call that opens a file or a directory, until undo.
func (d *Disk) UseUpDescriptors() (undo func()) { return d.noDescriptors.begin() }
