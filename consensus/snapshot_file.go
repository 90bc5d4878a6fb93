package consensus

import (
	"errors"
	"hash/crc32"
	"io"
	"os"
	"sync/atomic"

	"github.com/tapedeck/tapedeck/archive/vfs"
)

// snapshotFile is a snapshot that has been checked or written. It stays open for as long as it is the newest
// or somebody reads it, so it can be read without a new descriptor and after another has taken its name.
type snapshotFile struct {
	snapshotLayout
	file  vfs.File
	users atomic.Int32
	// spoilt is set once the file has failed to give back what was written.
	spoilt atomic.Bool
}

func newSnapshotFile(file vfs.File, layout snapshotLayout) *snapshotFile {
	f := &snapshotFile{snapshotLayout: layout, file: file}
	f.users.Store(1)
	return f
}

func openSnapshotFile(fsys vfs.FS, path string) (*snapshotFile, error) {
	file, err := fsys.OpenFile(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	var layout snapshotLayout
	info, err := file.Stat()
	if err == nil {
		layout, err = checkSnapshot(file, info.Size())
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return newSnapshotFile(file, layout), nil
}

// release ends one use of the file, which may be nil.
func (f *snapshotFile) release() {
	if f != nil && f.users.Add(-1) == 0 {
		_ = f.file.Close() // it was synced, or only read
	}
}

// read begins one more use of a file that is in use.
func (f *snapshotFile) read() *snapshotReader {
	f.users.Add(1)
	r := &snapshotReader{snapshot: f}
	r.rewind()
	return r
}

// snapshotReader reads the state machine's part of a snapshot. It withholds the end of one that has been
// damaged since it was checked, so no other member can take that for whole.
type snapshotReader struct {
	snapshot *snapshotFile
	done     int64
	sum      uint32
	closed   bool
}

func (r *snapshotReader) rewind() { r.done, r.sum = 0, r.snapshot.sumBeforeState }

func (r *snapshotReader) Read(p []byte) (int, error) {
	f := r.snapshot
	if r.done == f.stateSize {
		return 0, io.EOF
	}
	p = p[:min(int64(len(p)), f.stateSize-r.done)]
	if n, err := f.file.ReadAt(p, f.stateAt+r.done); n < len(p) {
		f.spoilt.Store(true)
		return 0, errors.Join(errSpoilt, err)
	}
	done, sum := r.done+int64(len(p)), crc32.Update(r.sum, castagnoli, p)
	if done == f.stateSize && sum != f.sum {
		f.spoilt.Store(true)
		return 0, errSpoilt
	}
	r.done, r.sum = done, sum
	return len(p), nil
}

var errSpoilt = errors.New("the snapshot file no longer holds what was written")

// Close may be called again, as Raft does.
func (r *snapshotReader) Close() error {
	if !r.closed {
		r.closed = true
		r.snapshot.release()
	}
	return nil
}
