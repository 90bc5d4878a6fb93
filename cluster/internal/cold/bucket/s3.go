package bucket

import (
	"cmp"
	"context"
	"iter"
	"net/http"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// s3 is a store under a prefix of a bucket.
type s3 struct {
	core *minio.Core
	keys *credentials.Credentials
	name string
	root string // empty, or ends in a slash
}

// ask makes a request. If the server refuses the key, it reads the key anew, and asks again with one that was renewed.
func (s *s3) ask(ctx context.Context, request func() error) error {
	before, err := s.key(ctx)
	if err != nil {
		return err
	}
	refusal := request()
	if !refusesKey(refusal) {
		return refusal
	}
	s.keys.Expire()
	renewed, err := s.key(ctx)
	if err != nil || renewed == before {
		return cmp.Or(err, refusal)
	}
	return request()
}

func (s *s3) key(ctx context.Context) (credentials.Value, error) {
	within := s.core.CredContext()
	within.Context = ctx
	return s.keys.GetWithContext(within)
}

func (s *s3) List(ctx context.Context, prefix string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		options := minio.ListObjectsOptions{Prefix: s.root + prefix, Recursive: true}
		err := s.ask(ctx, func() error {
			return s.list(ctx, options, func(found minio.ObjectInfo) bool {
				options.StartAfter = found.Key // for when the key is renewed between two pages
				key := strings.TrimPrefix(found.Key, s.root)
				return yield(Entry{Key: key, Size: found.Size, Modified: found.LastModified}, nil)
			})
		})
		if err != nil {
			yield(Entry{}, s.explain("list", prefix, err))
		}
	}
}

// list returns nil if the listing was whole, or each has ended it.
func (s *s3) list(ctx context.Context, options minio.ListObjectsOptions, each func(minio.ObjectInfo) bool) error {
	for found := range s.core.ListObjectsIter(ctx, s.name, options) {
		if found.Err != nil || !each(found) {
			return found.Err
		}
	}
	return ctx.Err() // minio-go ends a cancelled listing as if it were whole
}

func (s *s3) Folders(ctx context.Context, prefix string) (names []string, err error) {
	err = s.ask(ctx, func() error {
		names = nil
		return s.list(ctx, minio.ListObjectsOptions{Prefix: s.root + prefix}, func(found minio.ObjectInfo) bool {
			if name, isFolder := strings.CutSuffix(strings.TrimPrefix(found.Key, s.root+prefix), "/"); isFolder {
				names = append(names, name)
			}
			return true
		})
	})
	slices.Sort(names)
	return slices.Compact(names), s.explain("list", prefix, err)
}

func (s *s3) Delete(ctx context.Context, key string) error {
	var versions []string
	err := s.ask(ctx, func() (err error) {
		versions, err = s.versionsOf(ctx, key)
		return err
	})
	if err != nil {
		return s.explain("find the versions of", key, err)
	}
	for _, version := range versions {
		err := s.ask(ctx, func() error {
			return s.core.RemoveObject(ctx, s.name, s.root+key, minio.RemoveObjectOptions{VersionID: version})
		})
		switch {
		case err == nil, saysOneOf(err, minio.NoSuchKey, minio.NoSuchVersion): // as some servers answer a second try
		case s.isLocked(ctx, key, version):
			return errLocked(key)
		default:
			return s.explain("delete", key, err)
		}
	}
	return nil
}

// versionsOf returns what must be deleted for an object to be gone. In a bucket with versions, a plain delete would
// only hide it: it would free nothing, and no lock would refuse.
func (s *s3) versionsOf(ctx context.Context, key string) (versions []string, err error) {
	versioning, err := s.core.GetBucketVersioning(ctx, s.name)
	if minio.ToErrorResponse(err).StatusCode == http.StatusNotImplemented {
		return []string{""}, nil // a server that knows of no versions
	}
	if err != nil || versioning.Status == "" {
		return []string{""}, err
	}
	options := minio.ListObjectsOptions{Prefix: s.root + key, Recursive: true, WithVersions: true}
	err = s.list(ctx, options, func(found minio.ObjectInfo) bool {
		if found.Key == s.root+key {
			versions = append(versions, found.VersionID)
		}
		return true
	})
	return versions, err
}
