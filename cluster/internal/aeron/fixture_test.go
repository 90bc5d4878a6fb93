package aeron

import (
	"fmt"
	"hash/crc32"
	"math"
	"testing/fstest"
)

const fixtureMTU = 8192

// fixture writes a recording as Aeron does, and remembers the messages that a reader must get.
type fixture struct {
	recording
	state     uint32
	unstopped bool
	crc       *crc32.Table
	entryCRC  *crc32.Table // of the catalog entry
	segments  map[string][]byte
	want      []string
}

func newFixture(id, start int64) *fixture {
	return &fixture{state: stateValid, segments: map[string][]byte{}, recording: recording{
		id: id, startTime: 1_700_000_000_000, start: start, stop: start, termLength: minTermLength, segmentLength: 2 * minTermLength,
		mtu: fixtureMTU, initialTerm: math.MaxInt32, session: 77, stream: 10, channel: "aeron:ipc",
	}}
}

// checksummed is a fixture from an archive that has checksums on.
func checksummed() *fixture {
	f := newFixture(0, 0)
	f.crc = algorithms[0]
	f.entryCRC = algorithms[0]
	return f
}

// at returns the rest of the segment file from a position on.
func (f *fixture) at(position int64) []byte {
	name := f.segmentName(position)
	if f.segments[name] == nil {
		f.segments[name] = make([]byte, f.segmentLength)
	}
	return f.segments[name][position-f.base(position):]
}

func (f *fixture) frame(kind uint16, flags byte, payload string) *fixture {
	size := roundUp(int64(headerSize+len(payload)), headerSize)
	h := f.at(f.stop)[:size]
	copy(h[headerSize:], payload)
	stamp := uint32(f.session)
	if f.crc != nil && kind == typeData {
		stamp = crc32.Checksum(h[headerSize:], f.crc)
	}
	for offset, value := range map[int]uint32{
		0: uint32(headerSize + len(payload)), 4: uint32(flags)<<8 | uint32(kind)<<16, 8: uint32(f.stop % f.termLength),
		12: stamp, 16: uint32(f.stream), 20: uint32(f.initialTerm + int32(f.stop/f.termLength)),
	} {
		le.PutUint32(h[offset:], value)
	}
	f.stop += size
	return f
}

func (f *fixture) add(messages ...string) *fixture {
	for _, message := range messages {
		most := int(f.mtu - headerSize)
		if left := f.termLength - f.stop%f.termLength; left < int64(len(message)+(len(message)/most+2)*headerSize) {
			f.frame(typePadding, flagFirst|flagLast, string(make([]byte, left-headerSize)))
		}
		f.want = append(f.want, message)
		flags := byte(flagFirst)
		for ; len(message) > most; message, flags = message[most:], 0 {
			f.frame(typeData, flags, message[:most])
		}
		f.frame(typeData, flags|flagLast, message)
	}
	return f
}

// fill adds messages of many sizes, some in fragments.
func (f *fixture) fill(count int) *fixture {
	f.mtu = 1408
	for range count {
		f.add(fmt.Sprintf("%-*d", len(f.want)*331%5000, len(f.want)))
	}
	return f
}

func directory(fixtures ...*fixture) fstest.MapFS {
	dir, catalog := fstest.MapFS{}, make([]byte, headerSize)
	for offset, value := range map[int]uint32{0: 0x030100, 4: headerSize, 8: uint32(fixtures[len(fixtures)-1].id + 1), 16: 64} {
		le.PutUint32(catalog[offset:], value)
	}
	for _, f := range fixtures {
		entry, stop := make([]byte, 48, 256), f.stop
		if f.unstopped {
			stop = notStopped
		}
		for _, value := range []int64{f.id, f.startTime, 0, f.start, stop} {
			entry = le.AppendUint64(entry, uint64(value))
		}
		for _, value := range []int32{f.initialTerm, int32(f.segmentLength), int32(f.termLength), int32(f.mtu), f.session, f.stream} {
			entry = le.AppendUint32(entry, uint32(value))
		}
		for _, text := range []string{"stripped", f.channel, "source"} {
			entry = append(le.AppendUint32(entry, uint32(len(text))), text...)
		}
		entry = entry[:roundUp(int64(len(entry)), 64)]
		le.PutUint32(entry, uint32(len(entry)-headerSize))
		le.PutUint32(entry[4:], f.state)
		if f.extended {
			le.PutUint64(entry[headerSize:], 12345)
		}
		if f.entryCRC != nil {
			le.PutUint32(entry[8:], crc32.Checksum(entry[headerSize:], f.entryCRC))
		}
		catalog = append(catalog, entry...)
		for name, data := range f.segments {
			dir[name] = &fstest.MapFile{Data: data}
		}
	}
	dir[catalogFile] = &fstest.MapFile{Data: append(catalog, make([]byte, 100)...)}
	return dir
}
