package buckettest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
)

// CheckContract checks that an empty store does what bucket.Bucket says.
func CheckContract(t *testing.T, b bucket.Bucket) {
	t.Run("ranges", func(t *testing.T) { checkRanges(t, b) })
	t.Run("sizes", func(t *testing.T) { checkSizes(t, b) })
	t.Run("failed uploads", func(t *testing.T) { checkFailedUploads(t, b) })
	t.Run("listings", func(t *testing.T) { checkListings(t, b) })
	t.Run("deletion", func(t *testing.T) { checkDeletion(t, b) })
}

// Noise returns bytes that do not compress. They depend only on the size.
func Noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it never fails
	return data
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func keysUnder(t *testing.T, b bucket.Bucket, prefix string) (keys []string) {
	t.Helper()
	for entry, err := range b.List(t.Context(), prefix) {
		must(t, err)
		keys = append(keys, entry.Key)
	}
	return keys
}

func checkRanges(t *testing.T, b bucket.Bucket) {
	must(t, b.Put(t.Context(), "ranges/digits", strings.NewReader("0123456789")))
	for _, row := range []struct {
		offset, length int64
		want           string
	}{
		{0, bucket.ToEnd, "0123456789"}, {7, bucket.ToEnd, "789"}, {0, 1, "0"}, {2, 3, "234"}, {3, 0, ""},
		{8, 5, "89"}, {10, 5, ""}, {20, bucket.ToEnd, ""},
	} {
		body, err := b.Get(t.Context(), "ranges/digits", row.offset, row.length)
		must(t, err)
		got, err := io.ReadAll(body)
		must(t, errors.Join(err, body.Close()))
		if string(got) != row.want {
			t.Errorf("%d bytes from %d are %q, not %q", row.length, row.offset, got, row.want)
		}
	}
}

// overAPart is more than S3 gets in one request.
const overAPart = 8<<20 + 1000

func checkSizes(t *testing.T, b bucket.Bucket) {
	for _, size := range []int{0, 300 << 10, 8 << 20, overAPart} {
		key, want := fmt.Sprint("sizes/", size), Noise(size)
		must(t, b.Put(t.Context(), key, bytes.NewReader(want)))
		got, err := bucket.ReadAll(t.Context(), b, key, overAPart)
		must(t, err)
		if !bytes.Equal(got, want) {
			t.Errorf("an object of %d bytes came back as %d others", size, len(got))
		}
	}
}

func checkFailedUploads(t *testing.T, b bucket.Bucket) {
	for _, size := range []int{10, overAPart} {
		body := io.MultiReader(bytes.NewReader(Noise(size)), failing{io.ErrUnexpectedEOF})
		if err := b.Put(t.Context(), "failed/object", body); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("an upload whose source fails after %d bytes returns %v", size, err)
		}
	}
	must(t, b.DropUnfinished(t.Context(), "failed/", time.Now().Add(time.Hour)))
	if keys := keysUnder(t, b, "failed/"); keys != nil {
		t.Errorf("failed uploads left %q", keys)
	}
}

func checkListings(t *testing.T, b bucket.Bucket) {
	var want []string
	for i := range 24 {
		want = append(want, fmt.Sprintf("listed/%d/deep/%02d", i/3, i))
		must(t, b.Put(t.Context(), want[i], strings.NewReader("abc")))
	}
	must(t, b.Put(t.Context(), "listed2/other", strings.NewReader("abc")))
	if got := keysUnder(t, b, "listed/"); !slices.Equal(got, want) {
		t.Errorf("the listing is %q", got)
	}
	folders, err := b.Folders(t.Context(), "listed/")
	if err != nil || !slices.Equal(folders, strings.Fields("0 1 2 3 4 5 6 7")) {
		t.Errorf("the folders are %q, %v", folders, err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	listed := 0
	for entry, err := range b.List(ctx, "listed/") {
		cancel()
		if err != nil {
			return
		}
		if listed++; entry.Size != 3 || time.Since(entry.Modified).Abs() > time.Hour {
			t.Errorf("an entry is %+v", entry)
		}
	}
	if listed != len(want) {
		t.Errorf("a cancelled listing ended after %d keys without an error", listed)
	}
}

func checkDeletion(t *testing.T, b bucket.Bucket) {
	for _, key := range []string{"deleted/a", "deleted/a", "deleted/ab"} {
		must(t, b.Put(t.Context(), key, strings.NewReader("abc")))
	}
	must(t, b.Delete(t.Context(), "deleted/a"))
	must(t, b.Delete(t.Context(), "deleted/a"))
	if _, err := bucket.ReadAll(t.Context(), b, "deleted/a", 10); !errors.Is(err, bucket.ErrMissing) {
		t.Errorf("reading a deleted object gives %v", err)
	}
	if keys := keysUnder(t, b, "deleted/"); !slices.Equal(keys, []string{"deleted/ab"}) {
		t.Errorf("%q are left", keys)
	}
}
