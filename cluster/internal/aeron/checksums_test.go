package aeron

import (
	"errors"
	"hash/crc32"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/aerontest"
)

// descriptorAt is the offset in the catalog of the first entry's descriptor.
const descriptorAt = 2 * headerSize

func wantDamage(t *testing.T, dir fs.FS, cause string) {
	t.Helper()
	got, _, err := readAll(dir)
	if !errors.Is(err, fault.Damaged) || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %d messages and %v, want damage with %q", len(got), err, cause)
	}
}

func wantMessages(t *testing.T, dir fs.FS, want []string) {
	t.Helper()
	got, warnings, err := readAll(dir)
	if err != nil || warnings != 0 || !slices.Equal(got, want) {
		t.Errorf("got %d of %d messages, %d warnings, %v", len(got), len(want), warnings, err)
	}
}

func TestEveryFlippedBitOfAChecksummedEntryIsRefused(t *testing.T) {
	for _, table := range algorithms {
		for _, extended := range []bool{false, true} {
			f := aerontest.Checksummed().Add("a", "b", "c", "d")
			f.EntryCRC = table
			f.Extended = extended
			dir := aerontest.Directory(f)
			wantMessages(t, dir, f.Want)
			catalog := dir[catalogFile].Data
			descriptor := catalog[descriptorAt:][:i32(catalog[headerSize:])]
			for bit := range 8 * len(descriptor) {
				descriptor[bit/8] ^= 1 << (bit % 8)
				if _, _, err := readAll(dir); err == nil {
					t.Errorf("bit %d of byte %d went unnoticed", bit%8, bit/8)
				}
				descriptor[bit/8] ^= 1 << (bit % 8)
			}
		}
	}
}

func TestEntryThatAeronCompletedAfterACrash(t *testing.T) {
	f := aerontest.Checksummed().Add("a", "b", "c")
	f.Unstopped = true
	dir := aerontest.Directory(f)
	catalog := dir[catalogFile].Data
	descriptor := catalog[descriptorAt:][:i32(catalog[headerSize:])]
	le.PutUint64(descriptor[stopTimeAt:], 1<<64-1)
	le.PutUint32(catalog[headerSize+8:], crc32.ChecksumIEEE(descriptor))

	le.PutUint64(descriptor[stopTimeAt:], 1_700_000_000_001)
	le.PutUint64(descriptor[stopAt:], uint64(f.Stop))
	wantMessages(t, dir, f.Want)

	le.PutUint64(descriptor[stopAt:], uint64(f.Stop-64))
	wantDamage(t, dir, "past its stop position")
	le.PutUint64(descriptor[stopAt:], uint64(f.Stop+64))
	wantDamage(t, dir, "does not fit")
}

func TestEntryThatANewChannelMadeShorter(t *testing.T) {
	f := aerontest.Checksummed().Add("a")
	dir := aerontest.Directory(f)
	catalog := dir[catalogFile].Data
	le.PutUint32(catalog[headerSize:], le.Uint32(catalog[headerSize:])+64)
	wantMessages(t, dir, f.Want)
}

func TestEntryOfARecordingThatWasExtendedWithChecksumsOff(t *testing.T) {
	f := aerontest.Checksummed().Add("a", "b")
	oldChecksum := aerontest.Directory(f)[catalogFile].Data[headerSize+8:][:4]
	f.CRC = nil
	f.Session++
	f.Extended = true
	dir := aerontest.Directory(f.Add("c", "d"))
	copy(dir[catalogFile].Data[headerSize+8:], oldChecksum)
	wantMessages(t, dir, f.Want)

	le.PutUint64(dir[catalogFile].Data[descriptorAt+stopAt:], uint64(f.Stop-64))
	wantDamage(t, dir, "past its stop position")
}

func TestCatalogWithoutChecksumsIsHeldAgainstTheFiles(t *testing.T) {
	const entrySize = 192
	const twoEntries = 2*entrySize - headerSize
	for cause, damage := range map[string]func(catalog []byte){
		"has data before that":            func(catalog []byte) { le.PutUint64(catalog[descriptorAt+40:], 64) },
		"past its stop position":          func(catalog []byte) { le.PutUint64(catalog[descriptorAt+stopAt:], 64) },
		"data after its last field":       func(catalog []byte) { le.PutUint32(catalog[headerSize:], twoEntries) },
		"before the entry of recording 1": func(catalog []byte) { clear(catalog[headerSize+entrySize:]) },
	} {
		dir := aerontest.Directory(aerontest.New(0, 0).Add("a", "b"), aerontest.New(1, 0).Add("c"))
		damage(dir[catalogFile].Data)
		wantDamage(t, dir, cause)
	}
}

func TestDamageAmongEqualMessagesIsRefused(t *testing.T) {
	for equal := 1; equal <= 4; equal++ {
		for damaged := 1; damaged < 1<<equal; damaged++ {
			for _, alike := range []bool{false, true} {
				// So many different bodies under one stamp, with no sound one, are what a session looks like.
				if !alike && equal >= sessionBodies && damaged == 1<<equal-1 {
					continue
				}
				f := aerontest.Checksummed().Add("first").Add(slices.Repeat([]string{"buy 100"}, equal)...).Add("last")
				for i := range equal {
					flip := byte(damaged >> i & 1)
					if !alike {
						flip <<= i
					}
					f.At(int64(64 * (i + 1)))[headerSize] ^= flip
				}
				wantDamage(t, aerontest.Directory(f), "fails its checksum")
			}
		}
	}
}

func TestEarlierSessionWithoutChecksumsIsNotDamage(t *testing.T) {
	for name, record := range map[string]func(*aerontest.Recording){
		"three bodies": func(f *aerontest.Recording) { f.Add("a", "b", "c") },
		"two sizes":    func(f *aerontest.Recording) { f.Add("a", "") },
		"padding":      func(f *aerontest.Recording) { f.Add("a").Frame(typePadding, 0, "") },
	} {
		t.Run(name, func(t *testing.T) {
			f := aerontest.Checksummed().Add("before")
			f.CRC = nil
			record(f)
			f.CRC = algorithms[0]
			f.Session++
			wantMessages(t, aerontest.Directory(f.Add("after")), f.Want)
		})
	}
}

func TestDamagedFlagsAndTypesInAChecksummedRecordingAreRefused(t *testing.T) {
	const flagsAt, typeAt = 5, 6
	f := aerontest.Checksummed()
	f.MTU = 128
	dir := aerontest.Directory(f.Add("first", strings.Repeat("x", 250), "", "last"))
	wantMessages(t, dir, f.Want)
	for position := int64(0); position < f.Stop; position += roundUp(int64(i32(f.At(position))), headerSize) {
		for _, flip := range []struct{ at, bit byte }{{flagsAt, flagFirst}, {flagsAt, flagLast}, {typeAt, typeData}} {
			// A recording may well start with the end of a message.
			if position == 0 && flip.bit == flagFirst {
				continue
			}
			f.At(position)[flip.at] ^= flip.bit
			wantDamage(t, dir, "the frame")
			f.At(position)[flip.at] ^= flip.bit
		}
	}
}

func TestRecordingThatWasExtendedInsideAMessageIsNotDamage(t *testing.T) {
	f := aerontest.Checksummed().Add("a")
	f.Frame(typeData, flagFirst, strings.Repeat("x", aerontest.MTU-headerSize))
	f.Extended = true
	wantMessages(t, aerontest.Directory(f.Add("b")), f.Want)
}
