package bucket

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"math"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

const (
	unfinishedSuffix = ".tmp"
	writeSize        = 256 << 10
	// The store may share a disk with a member. Writing back as we go keeps one large sync from stalling that.
	writebackSize = 8 << 20
)

// folder is a store in a directory, with a file for each object.
type folder struct {
	fs   vfs.FS
	root string
}

func openFolder(address *url.URL, options Options) (Bucket, error) {
	if address.Host != "" || !filepath.IsAbs(address.Path) {
		return nil, fault.New(fault.Invalid, "a store in a folder needs its whole path, after three slashes: file:///DIR")
	}
	if options.FS == nil {
		options.FS = vfs.OS()
	}
	return folder{fs: options.FS, root: filepath.Clean(address.Path)}, nil
}

// path refuses a key that leads out of the folder, as one from a forged manifest might.
func (f folder) path(key string) (string, error) {
	if key != "" && !filepath.IsLocal(key) {
		return "", fault.New(fault.Invalid, "%q is not a key in the store", key)
	}
	return filepath.Join(f.root, key), nil
}

func (f folder) Put(ctx context.Context, key string, body io.Reader) error {
	path, err := f.path(key)
	if err != nil {
		return err
	}
	if err := vfs.MakeDir(f.fs, filepath.Dir(path)); err != nil {
		return err
	}
	unfinished := path + unfinishedSuffix
	file, err := f.fs.OpenFile(unfinished, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	if err := errors.Join(fill(ctx, file, body), file.Close()); err != nil {
		_ = f.fs.Remove(unfinished) // or else DropUnfinished will
		return err
	}
	if err := f.fs.Rename(unfinished, path); err != nil {
		return err
	}
	return f.fs.SyncDir(filepath.Dir(path))
}

func fill(ctx context.Context, file vfs.File, body io.Reader) error {
	buffer := make([]byte, writeSize)
	var written, writtenBack int64
	for ctx.Err() == nil {
		n, readErr := body.Read(buffer)
		if err := file.WriteAll(written, buffer[:n]); err != nil {
			return err
		}
		written += int64(n)
		switch {
		case readErr == io.EOF:
			return file.Sync()
		case readErr != nil:
			return readErr
		case written-writtenBack >= writebackSize:
			if err := file.Writeback(writtenBack, written-writtenBack); err != nil {
				return err
			}
			writtenBack = written
		}
	}
	return ctx.Err()
}

func (f folder) Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	path, err := f.path(key)
	if err := errors.Join(err, ctx.Err()); err != nil {
		return nil, err
	}
	file, err := f.fs.OpenFile(path, os.O_RDONLY)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, errMissing(key)
	case err != nil:
		return nil, err
	case length == ToEnd:
		length = math.MaxInt64 - offset
	}
	return section{io.NewSectionReader(file, offset, length), file}, nil
}

type section struct {
	io.Reader
	io.Closer
}

// entries takes a folder that is not there for an empty one, as S3 does a prefix.
func (f folder) entries(ctx context.Context, prefix string) ([]fs.DirEntry, error) {
	path, err := f.path(prefix)
	if err := errors.Join(err, ctx.Err()); err != nil {
		return nil, err
	}
	entries, err := f.fs.ReadDir(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

func (f folder) List(ctx context.Context, prefix string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		f.walk(ctx, prefix, func(entry Entry, err error) bool {
			return strings.HasSuffix(entry.Key, unfinishedSuffix) || yield(entry, err)
		})
	}
}

// walk yields every file under a prefix, finished or not, and reports whether it came to the end.
func (f folder) walk(ctx context.Context, prefix string, yield func(Entry, error) bool) bool {
	entries, err := f.entries(ctx, prefix)
	if err != nil {
		yield(Entry{}, err)
		return false
	}
	for _, entry := range entries {
		key := prefix + entry.Name()
		if entry.IsDir() {
			if !f.walk(ctx, key+"/", yield) {
				return false
			}
			continue
		}
		info, err := f.fs.Stat(filepath.Join(f.root, key))
		switch {
		case errors.Is(err, fs.ErrNotExist): // deleted meanwhile
		case err != nil:
			yield(Entry{}, err)
			return false
		case !yield(Entry{Key: key, Size: info.Size(), Modified: info.ModTime()}, nil):
			return false
		}
	}
	return true
}

func (f folder) Folders(ctx context.Context, prefix string) (names []string, err error) {
	entries, err := f.entries(ctx, prefix)
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

func (f folder) Delete(ctx context.Context, key string) error {
	path, err := f.path(key)
	if err := errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	err = f.fs.Remove(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, syscall.EPERM): // the file is immutable, or on storage that is written once
		return errLocked(key)
	case err != nil:
		return err
	}
	// A manifest must stay deleted, since the objects that it names go next.
	if err := f.fs.SyncDir(filepath.Dir(path)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if strings.Count(key, "/") > 2 {
		_ = f.fs.Remove(filepath.Dir(path)) // a recording's folder, which goes only if it is empty now
	}
	return nil
}

func (f folder) DropUnfinished(ctx context.Context, prefix string, before time.Time) (failure error) {
	f.walk(ctx, prefix, func(entry Entry, err error) bool {
		abandoned := strings.HasSuffix(entry.Key, unfinishedSuffix) && entry.Modified.Before(before)
		if abandoned {
			err = f.Delete(ctx, entry.Key)
		}
		failure = err
		return err == nil
	})
	return failure
}
