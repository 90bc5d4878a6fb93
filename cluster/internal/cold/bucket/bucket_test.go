package bucket_test

import (
	"bytes"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/buckettest"
)

func init() { minio.DefaultRetryUnit = time.Millisecond }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openFolder(t *testing.T) (b bucket.Bucket, dir string) {
	dir = filepath.Join(t.TempDir(), "not yet made")
	b, err := bucket.Open("file://"+dir, bucket.Options{})
	must(t, err)
	return b, dir
}

func TestEveryKindOfStoreKeepsTheContract(t *testing.T) {
	t.Run("memory", func(t *testing.T) { buckettest.CheckContract(t, buckettest.NewMemory()) })
	t.Run("s3", func(t *testing.T) { buckettest.CheckContract(t, buckettest.NewS3(t).Open(t)) })
	t.Run("folder", func(t *testing.T) {
		b, _ := openFolder(t)
		buckettest.CheckContract(t, b)
	})
}

func TestBadURLsAreRefusedWithoutBeingRepeated(t *testing.T) {
	for _, address := range []string{
		"", "/var/SECRET", "SECRET/path", "file://SECRET/path", "file:SECRET", "s3:///SECRET", "gs://SECRET/x",
		"s3://id:SECRET@bucket/x", "s3://id:SE/CRET@bucket/x", "s3://bucket/x?key=SECRET", "file:///a#SECRET",
		"s3://id:12/SECRET@bucket/x",
	} {
		_, err := bucket.Open(address, bucket.Options{})
		if !errors.Is(err, fault.Invalid) || strings.Contains(err.Error(), "CRET") {
			t.Errorf("%q gives %v", address, err)
		}
	}
}

func TestAFolderHidesAndDropsUnfinishedUploads(t *testing.T) {
	b, dir := openFolder(t)
	must(t, b.Put(t.Context(), "a/whole", strings.NewReader("abc")))
	unfinished := filepath.Join(dir, "a", "cut.tmp")
	must(t, os.WriteFile(unfinished, nil, 0o600))
	for entry, err := range b.List(t.Context(), "") {
		if err != nil || entry.Key != "a/whole" {
			t.Errorf("the listing has %q, %v", entry.Key, err)
		}
	}
	must(t, b.DropUnfinished(t.Context(), "a/", time.Now().Add(-time.Hour)))
	if _, err := os.Stat(unfinished); err != nil {
		t.Errorf("an upload that may be under way was dropped: %v", err)
	}
	must(t, b.DropUnfinished(t.Context(), "a/", time.Now().Add(time.Hour)))
	if left, _ := os.ReadDir(filepath.Join(dir, "a")); len(left) != 1 || left[0].Name() != "whole" {
		t.Errorf("%v are left", left)
	}
}

func TestAKeyCannotLeadOutOfAFolder(t *testing.T) {
	b, _ := openFolder(t)
	if _, err := b.Get(t.Context(), "../outside", 0, 1); !errors.Is(err, fault.Invalid) {
		t.Errorf("got %v", err)
	}
}

func TestS3RidesOutEachFault(t *testing.T) {
	faults := map[string]buckettest.Fault{"slow": buckettest.Slow, "busy": buckettest.Busy, "cut": buckettest.Cut}
	for name, trouble := range faults {
		t.Run(name, func(t *testing.T) {
			server := buckettest.NewS3(t)
			b := server.Open(t)
			var count atomic.Int32
			server.SetFault(func(r *http.Request) buckettest.Fault {
				// An answer that is cut leaves the outcome of a POST unknown, which is for the caller to try again.
				if count.Add(1)%2 == 0 || trouble == buckettest.Cut && r.Method == http.MethodPost {
					return buckettest.Sound
				}
				return trouble
			})
			for _, size := range []int{1000, 9 << 20} {
				want := buckettest.Noise(size)
				must(t, b.Put(t.Context(), "object", bytes.NewReader(want)))
				count.Store(0)
				got, err := bucket.ReadAll(t.Context(), b, "object", 10<<20)
				if err != nil || !bytes.Equal(got, want) {
					t.Fatalf("%d bytes came back as %d, %v", size, len(got), err)
				}
			}
		})
	}
}

func TestAListingThatFailsOnALaterPageSaysSo(t *testing.T) {
	server := buckettest.NewS3(t)
	b := server.Open(t)
	for _, key := range strings.Fields("a b c d e f g") {
		must(t, b.Put(t.Context(), key, strings.NewReader(key)))
	}
	list := func(meanwhile func()) (keys string, failure error) {
		for entry, err := range b.List(t.Context(), "") {
			if keys, failure = keys+entry.Key, err; keys == "a" {
				meanwhile()
			}
		}
		return keys, failure
	}
	if keys, err := list(func() { server.RenewKey(t) }); keys != "abcdefg" || err != nil {
		t.Errorf("with a key that is renewed meanwhile it is %q, %v", keys, err)
	}
	if keys, err := list(server.ExpireKey); keys != "abcde" || err == nil {
		t.Errorf("with a key that expires meanwhile it is %q, %v", keys, err)
	}
}

func TestAnExpiredKeyIsRefusedUntilItIsRenewed(t *testing.T) {
	server := buckettest.NewS3(t)
	b := server.Open(t)
	must(t, b.Put(t.Context(), "object", strings.NewReader("abc")))
	tryAll := func() []error {
		_, readErr := bucket.ReadAll(t.Context(), b, "object", 10)
		_, listErr := b.Folders(t.Context(), "")
		return []error{
			readErr, listErr, b.Put(t.Context(), "other", strings.NewReader("abc")), b.Delete(t.Context(), "other"),
			b.DropUnfinished(t.Context(), "", time.Now()),
		}
	}
	server.ExpireKey()
	for _, err := range tryAll() {
		if !errors.Is(err, bucket.ErrRefused) || strings.Contains(err.Error(), buckettest.KeyPrefix) {
			t.Errorf("got %v", err)
		}
	}
	server.RenewKey(t)
	must(t, errors.Join(tryAll()...))
}

func TestWithoutAKeyNothingIsAsked(t *testing.T) {
	server := buckettest.NewS3(t)
	b := server.Open(t)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	_, err := bucket.ReadAll(t.Context(), b, "object", 10)
	if !errors.Is(err, bucket.ErrRefused) || !strings.Contains(err.Error(), "AWS_ACCESS_KEY_ID") || server.Requests() > 0 {
		t.Errorf("got %v after %d requests", err, server.Requests())
	}
}

func TestAProfileCanGiveTheEndpointAndRegion(t *testing.T) {
	config := filepath.Join(t.TempDir(), "config")
	text := "[profile firm]\r\nregion = moon-1\r\nendpoint_url = http://127.0.0.1:9000\r\n"
	must(t, os.WriteFile(config, []byte("\ufeff"+text), 0o600))
	t.Setenv("AWS_ENDPOINT_URL_S3", "")
	t.Setenv("AWS_CONFIG_FILE", config)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	t.Setenv("AWS_PROFILE", "firm")
	t.Setenv("AWS_REGION", "")
	t.Setenv("AWS_DEFAULT_REGION", "")
	t.Setenv("AWS_ENDPOINT_URL", "")
	endpoint, region, err := bucket.Destination()
	if err != nil || endpoint.Host != "127.0.0.1:9000" || region != "moon-1" {
		t.Errorf("got %v in %q, %v", endpoint, region, err)
	}

	must(t, os.WriteFile(config, []byte("[default]\naws_secret_access_key SECRET\n"), 0o600))
	if _, _, err := bucket.Destination(); !errors.Is(err, fault.Invalid) || strings.Contains(err.Error(), "SECRET") {
		t.Errorf("a malformed file gives %v", err)
	}
}
