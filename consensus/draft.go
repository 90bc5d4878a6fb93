package consensus

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/tapedeck/tapedeck/archive/vfs"
)

const (
	draftSuffix = ".tmp"
	// writebackEvery is in bytes. It keeps a large snapshot from holding up the log's syncs.
	writebackEvery = 4 << 20
)

// draft is a file beside the snapshot that nothing rests on yet, so a failure to write it harms nothing.
type draft struct {
	fs      vfs.FS
	path    string
	file    vfs.File
	size    int64
	written int64 // how much has been sent to the disk
}

func (s *store) newDraft() (*draft, error) {
	path := fmt.Sprintf("%s.%d%s", snapshotPath(s.dir), s.drafts.Add(1), draftSuffix)
	file, err := s.fs.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return nil, err
	}
	return &draft{fs: s.fs, path: path, file: file}, nil
}

func (d *draft) Write(p []byte) (int, error) {
	if err := d.file.WriteAll(d.size, p); err != nil {
		return 0, err
	}
	d.size += int64(len(p))
	if d.size-d.written < writebackEvery {
		return len(p), nil
	}
	from := d.written
	d.written = d.size
	return len(p), d.file.Writeback(from, d.size-from)
}

func (d *draft) discard() error { return errors.Join(d.file.Close(), d.fs.Remove(d.path)) }

// removeDrafts deletes those that an earlier process has left in a folder.
func removeDrafts(fsys vfs.FS, folder string) error {
	entries, err := fsys.ReadDir(folder)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), draftSuffix) {
			err = errors.Join(err, fsys.Remove(filepath.Join(folder, entry.Name())))
		}
	}
	return err
}
