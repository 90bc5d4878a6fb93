package object

import (
	"context"
	"errors"
	"hash/crc32"
	"io"
	"slices"
	"sort"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
)

const (
	entrySize = 28
	// cachedIndexes lets a seek by time and the read that follows it share one request, for this many readers at once.
	cachedIndexes = 32
)

var errIndex = errors.New("its index fails its checksum")

// entry describes a frame.
type entry struct {
	first    batch.Position
	newest   batch.Time
	offset   int64
	checksum uint32
}

// index has an entry for each frame, and so at least one.
type index []entry

func (x index) encode() []byte {
	data := le.AppendUint32(nil, indexMark)
	data = le.AppendUint32(data, uint32(len(x)*entrySize))
	for _, e := range x {
		data = le.AppendUint64(data, uint64(e.first))
		data = le.AppendUint64(data, uint64(e.newest))
		data = le.AppendUint64(data, uint64(e.offset))
		data = le.AppendUint32(data, e.checksum)
	}
	return data
}

func decodeIndex(data []byte, o catalog.Object) (x index, err error) {
	wholeEntries := len(data) > skippableSize && (len(data)-skippableSize)%entrySize == 0
	if !wholeEntries || crc32.Checksum(data, castagnoli) != o.Checksum {
		return nil, errIndex
	}
	for row := range slices.Chunk(data[skippableSize:], entrySize) {
		e := entry{
			first:    batch.Position(le.Uint64(row)),
			newest:   batch.Time(le.Uint64(row[8:])),
			offset:   int64(le.Uint64(row[16:])),
			checksum: le.Uint32(row[24:]),
		}
		rises := len(x) == 0 && e.offset == 0 || len(x) > 0 && e.offset > x[len(x)-1].offset
		if !rises || e.offset >= o.IndexAt {
			return nil, errIndex
		}
		x = append(x, e)
	}
	return x, nil
}

// holding returns the number of the frame that holds a position.
func (x index) holding(position batch.Position) int {
	return max(sort.Search(len(x), func(i int) bool { return x[i].first > position })-1, 0)
}

// since returns the number of the first frame with a batch of that time or later, or else of the last frame.
func (x index) since(t batch.Time) int {
	return sort.Search(len(x)-1, func(i int) bool { return x[i].newest >= t })
}

// endOf returns the offset at which a frame ends.
func (x index) endOf(frame int, o catalog.Object) int64 {
	if frame+1 < len(x) {
		return x[frame+1].offset
	}
	return o.IndexAt
}

type cachedIndex struct {
	object catalog.Object
	index  index
}

// indexOf asks the store only for an object of several frames that nobody has sought in lately.
func (s *Store) indexOf(ctx context.Context, o catalog.Object) (index, error) {
	if o.Bytes <= frameBytes {
		return index{{first: o.First, newest: o.Newest}}, nil
	}
	if x := s.cached(o); x != nil {
		return x, nil
	}
	x, err := s.neighboursIndex(ctx, o)
	if err != nil {
		x, err = s.fetchIndex(ctx, o)
	}
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.indexes[s.fetched%cachedIndexes] = cachedIndex{object: o, index: x}
	s.fetched++
	return x, nil
}

// KnownIndex returns an object's index as it is stored, if somebody has sought in that lately. It makes no request.
func (s *Store) KnownIndex(o catalog.Object) []byte {
	if x := s.cached(o); x != nil {
		return x.encode()
	}
	return nil
}

func (s *Store) neighboursIndex(ctx context.Context, o catalog.Object) (index, error) {
	if s.Neighbour == nil {
		return nil, errIndex
	}
	return decodeIndex(s.Neighbour(ctx, o), o)
}

func (s *Store) cached(o catalog.Object) index {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, known := range &s.indexes {
		if known.object == o {
			return known.index
		}
	}
	return nil
}

func (s *Store) fetchIndex(ctx context.Context, o catalog.Object) (index, error) {
	if o.IndexAt < 0 || o.Size <= o.IndexAt {
		return nil, errIndex
	}
	body := bucket.Download(ctx, s.bucket, o.Key(), o.IndexAt, o.Size-o.IndexAt)
	defer body.Close()
	data, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	return decodeIndex(data, o)
}
