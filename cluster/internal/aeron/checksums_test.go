package aeron

import (
	"errors"
	"hash/crc32"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/fault"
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
			f := checksummed().add("a", "b", "c", "d")
			f.entryCRC = table
			f.extended = extended
			dir := directory(f)
			wantMessages(t, dir, f.want)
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
	f := checksummed().add("a", "b", "c")
	f.unstopped = true
	dir := directory(f)
	catalog := dir[catalogFile].Data
	descriptor := catalog[descriptorAt:][:i32(catalog[headerSize:])]
	le.PutUint64(descriptor[stopTimeAt:], 1<<64-1)
	le.PutUint32(catalog[headerSize+8:], crc32.ChecksumIEEE(descriptor))

	le.PutUint64(descriptor[stopTimeAt:], 1_700_000_000_001)
	le.PutUint64(descriptor[stopAt:], uint64(f.stop))
	wantMessages(t, dir, f.want)

	le.PutUint64(descriptor[stopAt:], uint64(f.stop-64))
	wantDamage(t, dir, "past its stop position")
	le.PutUint64(descriptor[stopAt:], uint64(f.stop+64))
	wantDamage(t, dir, "does not fit")
}

func TestEntryThatANewChannelMadeShorter(t *testing.T) {
	f := checksummed().add("a")
	dir := directory(f)
	catalog := dir[catalogFile].Data
	le.PutUint32(catalog[headerSize:], le.Uint32(catalog[headerSize:])+64)
	wantMessages(t, dir, f.want)
}

func TestEntryOfARecordingThatWasExtendedWithChecksumsOff(t *testing.T) {
	f := checksummed().add("a", "b")
	oldChecksum := directory(f)[catalogFile].Data[headerSize+8:][:4]
	f.crc = nil
	f.session++
	f.extended = true
	dir := directory(f.add("c", "d"))
	copy(dir[catalogFile].Data[headerSize+8:], oldChecksum)
	wantMessages(t, dir, f.want)

	le.PutUint64(dir[catalogFile].Data[descriptorAt+stopAt:], uint64(f.stop-64))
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
		dir := directory(newFixture(0, 0).add("a", "b"), newFixture(1, 0).add("c"))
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
				f := checksummed().add("first").add(slices.Repeat([]string{"buy 100"}, equal)...).add("last")
				for i := range equal {
					flip := byte(damaged >> i & 1)
					if !alike {
						flip <<= i
					}
					f.at(int64(64 * (i + 1)))[headerSize] ^= flip
				}
				wantDamage(t, directory(f), "fails its checksum")
			}
		}
	}
}

func TestEarlierSessionWithoutChecksumsIsNotDamage(t *testing.T) {
	for name, record := range map[string]func(*fixture){
		"three bodies": func(f *fixture) { f.add("a", "b", "c") },
		"two sizes":    func(f *fixture) { f.add("a", "") },
		"padding":      func(f *fixture) { f.add("a").frame(typePadding, 0, "") },
	} {
		t.Run(name, func(t *testing.T) {
			f := checksummed().add("before")
			f.crc = nil
			record(f)
			f.crc = algorithms[0]
			f.session++
			wantMessages(t, directory(f.add("after")), f.want)
		})
	}
}

func TestDamagedFlagsAndTypesInAChecksummedRecordingAreRefused(t *testing.T) {
	const flagsAt, typeAt = 5, 6
	f := checksummed()
	f.mtu = 128
	dir := directory(f.add("first", strings.Repeat("x", 250), "", "last"))
	wantMessages(t, dir, f.want)
	for position := int64(0); position < f.stop; position += roundUp(int64(i32(f.at(position))), headerSize) {
		for _, flip := range []struct{ at, bit byte }{{flagsAt, flagFirst}, {flagsAt, flagLast}, {typeAt, typeData}} {
			// A recording may well start with the end of a message.
			if position == 0 && flip.bit == flagFirst {
				continue
			}
			f.at(position)[flip.at] ^= flip.bit
			wantDamage(t, dir, "the frame")
			f.at(position)[flip.at] ^= flip.bit
		}
	}
}

func TestRecordingThatWasExtendedInsideAMessageIsNotDamage(t *testing.T) {
	f := checksummed().add("a")
	f.frame(typeData, flagFirst, strings.Repeat("x", fixtureMTU-headerSize))
	f.extended = true
	wantMessages(t, directory(f.add("b")), f.want)
}
