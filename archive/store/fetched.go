package store

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

// fetchedDir has segments from a standby's source, which are to be attached.
const fetchedDir = "fetched"

// Fetched puts batches from below a recording's start back together into segments, where a Staging finds and checks
// them. It is for one goroutine.
type Fetched struct {
	fs      vfs.FS
	dir     string
	segment fileWriter
}

// Fetched begins with no segment. Call Discard after use.
func (l *Log) Fetched() (*Fetched, error) {
	f := &Fetched{fs: l.store.fs, dir: filepath.Join(l.dir, fetchedDir)}
	if err := f.Discard(); err != nil {
		return nil, err
	}
	return f, errors.Join(vfs.MakeDir(f.fs, l.dir), vfs.MakeDir(f.fs, f.dir))
}

// Add writes the next batch.
func (f *Fetched) Add(b batch.Batch) error {
	h := b.Header()
	if h.StartsSegment {
		if err := f.closeSegment(); err != nil {
			return err
		}
		file, err := f.fs.OpenFile(segmentPath(f.dir, h.First, segmentSuffix), os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
		if err != nil {
			return err
		}
		f.segment = fileWriter{file: file}
	}
	if f.segment.file == nil {
		return fault.New(fault.Conflict, "no segment begins at position %d", h.First)
	}
	_, err := f.segment.Write(b)
	return err
}

func (f *Fetched) closeSegment() error {
	file := f.segment.file
	f.segment = fileWriter{}
	if file == nil {
		return nil
	}
	return file.Close()
}

// Discard deletes the segments.
func (f *Fetched) Discard() error { return errors.Join(f.closeSegment(), f.fs.RemoveAll(f.dir)) }
