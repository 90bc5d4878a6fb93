// Package bucket is the seam between Tapedeck and a cold store: a folder, or a bucket of an S3 server.
//
// A key is a path with slashes, relative to the store's URL. No error of this package holds a credential.
package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/url"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

// Bucket holds objects that never change. Its methods may be called concurrently.
type Bucket interface {
	// Put stores all of body or nothing, and is durable when it returns. After an error the object may exist.
	Put(ctx context.Context, key string, body io.Reader) error
	// Get reads so many bytes from an offset, or ToEnd, with one request. It gives fewer if the object ends first.
	Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error)
	// List yields all that is under a prefix, which is empty or ends in a slash. Not every server keeps to the order
	// of the keys. A listing that is not whole ends with an error.
	List(ctx context.Context, prefix string) iter.Seq2[Entry, error]
	// Folders returns the names of the folders directly under a prefix, in order. One may be empty.
	Folders(ctx context.Context, prefix string) ([]string, error)
	// Delete removes every version of an object, if there is any.
	Delete(ctx context.Context, key string) error
	// DropUnfinished removes what is left under a prefix of uploads that were cut off before a time.
	DropUnfinished(ctx context.Context, prefix string, before time.Time) error
}

// Entry is an object in a listing.
type Entry struct {
	Key      string
	Size     int64
	Modified time.Time
}

// ToEnd is the length of a Get that reads all the rest.
const ToEnd = -1

var (
	// ErrMissing means that the store has answered, and has no such object.
	ErrMissing = errors.New("the object is missing")
	// ErrLocked means that a lock in the store protects the object from deletion.
	ErrLocked = errors.New("the object is locked")
	// ErrRefused means that the key or the bucket is wrong, so that asking again at once will not help.
	ErrRefused = errors.New("the store refuses")
)

// Options are for Open.
type Options struct {
	// InstanceRole lets S3 take its key from the role of the machine or container, if it finds no other.
	InstanceRole bool
	// FS holds a store that is a folder. Nil means the real filesystem.
	FS vfs.FS
}

const urlForms = "give s3://BUCKET/PREFIX or file:///DIR"

// Open returns the store at s3://BUCKET/PREFIX or file:///DIR. It asks nothing of the store.
func Open(address string, options Options) (Bucket, error) {
	// None of these errors repeats the URL, since someone may have put a key into it.
	parsed, err := url.Parse(address)
	switch {
	case err != nil:
		return nil, fault.New(fault.Invalid, "the store's URL is malformed; %s", urlForms)
	case parsed.User != nil, parsed.Port() != "", strings.ContainsAny(address, "?#"):
		return nil, fault.New(fault.Invalid,
			"the store's URL takes no key, port or options; %s, and the rest in AWS_ variables", urlForms)
	case parsed.Scheme == "s3":
		return openS3(parsed, options)
	case parsed.Scheme == "file":
		return openFolder(parsed, options)
	}
	return nil, fault.New(fault.Invalid, "the store's URL is of an unknown kind; %s", urlForms)
}

// ReadAll returns a whole object. One of more than limit bytes is fault.TooLarge.
func ReadAll(ctx context.Context, b Bucket, key string, limit int64) ([]byte, error) {
	body := Download(ctx, b, key, 0, ToEnd)
	defer body.Close()
	data, err := io.ReadAll(io.LimitReader(body, limit+1))
	switch {
	case err != nil:
		return nil, err
	case int64(len(data)) > limit:
		return nil, fault.New(fault.TooLarge, "%s has more than the %d bytes that it may have", key, limit)
	}
	return data, nil
}

func errMissing(key string) error { return fmt.Errorf("%s: %w", key, ErrMissing) }

func errLocked(key string) error { return fmt.Errorf("%s: %w", key, ErrLocked) }
