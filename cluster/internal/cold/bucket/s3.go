package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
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
func (s *s3) ask(request func() error) error {
	before := s.key()
	err := request()
	if !refusesKey(err) {
		return err
	}
	s.keys.Expire()
	if s.key() == before {
		return err
	}
	return request()
}

// key returns the present key, or none.
func (s *s3) key() credentials.Value {
	key, _ := s.keys.GetWithContext(s.core.CredContext()) // a request reports that there is none
	return key
}

func refusesKey(err error) bool {
	answer := minio.ToErrorResponse(err)
	return answer.StatusCode == http.StatusForbidden || answer.StatusCode == http.StatusUnauthorized ||
		strings.Contains(answer.Code, "Token")
}

// explain words an error. Of an answer it keeps the status and the code alone: a server's own words may quote the key.
func (s *s3) explain(action, key string, err error) error {
	if err == nil {
		return nil
	}
	what := fmt.Sprintf("%s s3://%s/%s%s", action, s.name, s.root, key)
	answer, answered := errors.AsType[minio.ErrorResponse](err)
	if !answered {
		return fmt.Errorf("%s: %w", what, err)
	}
	status := fmt.Sprintf("%d %s", answer.StatusCode, codeOf(answer))
	switch {
	case answer.Code == minio.NoSuchKey:
		return errMissing(key)
	case answer.Code == minio.NoSuchBucket:
		return fmt.Errorf("%s: %w: there is no such bucket; make it, or check the endpoint", what, ErrRefused)
	case refusesKey(answer):
		return fmt.Errorf("%s: %w (%s); check the key, its rights and this machine's clock", what, ErrRefused, status)
	}
	return fmt.Errorf("%s: the store answers %s", what, status)
}

// codeOf returns an answer's code if that is one word, as S3's are.
func codeOf(answer minio.ErrorResponse) string {
	notLetter := func(r rune) bool { return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') }
	if answer.Code == "" || strings.ContainsFunc(answer.Code, notLetter) {
		return http.StatusText(answer.StatusCode)
	}
	return answer.Code
}

func (s *s3) Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	var options minio.GetObjectOptions
	switch {
	case length == 0:
		return http.NoBody, nil
	case length != ToEnd:
		options.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, offset+length-1))
	case offset > 0:
		options.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	var body io.ReadCloser
	err := s.ask(func() (err error) {
		body, _, _, err = s.core.GetObject(ctx, s.name, s.root+key, options)
		return err
	})
	if minio.ToErrorResponse(err).StatusCode == http.StatusRequestedRangeNotSatisfiable {
		return http.NoBody, nil // the object ends before the offset
	}
	return body, s.explain("read", key, err)
}

func (s *s3) List(ctx context.Context, prefix string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		options := minio.ListObjectsOptions{Prefix: s.root + prefix, Recursive: true}
		err := s.ask(func() error {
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
	err = s.ask(func() error {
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
	err := s.ask(func() (err error) {
		versions, err = s.versionsOf(ctx, key)
		return err
	})
	if err != nil {
		return s.explain("find the versions of", key, err)
	}
	for _, version := range versions {
		err := s.ask(func() error {
			return s.core.RemoveObject(ctx, s.name, s.root+key, minio.RemoveObjectOptions{VersionID: version})
		})
		if err != nil && s.isLocked(ctx, key, version) {
			return errLocked(key)
		}
		if err != nil {
			return s.explain("delete", key, err)
		}
	}
	return nil
}

// versionsOf returns what must be deleted for an object to be gone. In a bucket with versions, a plain delete would
// only hide it: it would free nothing, and no lock would refuse.
func (s *s3) versionsOf(ctx context.Context, key string) (versions []string, err error) {
	versioning, err := s.core.GetBucketVersioning(ctx, s.name)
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
