package store

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/internal/sidecar"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

// FindingKind is a way in which a recording's files differ from whole ones.
type FindingKind string

// The kinds of finding. Later releases may add some.
const (
	FoundDamage   FindingKind = "damaged"     // bytes fail their checks
	FoundMissing  FindingKind = "missing"     // no file holds these positions
	FoundTornTail FindingKind = "torn_tail"   // a write that was never finished; start-up cuts it
	FoundDisowned FindingKind = "disowned"    // a tail that the catalog has dropped; start-up cuts it
	FoundBadIndex FindingKind = "stale_index" // an unreadable index file, which is only a cache
)

// Finding is one place where a recording's files are not whole.
type Finding struct {
	Kind FindingKind `json:"kind"`
	// Harmless says that nothing known to have been synced or committed is affected.
	Harmless bool `json:"harmless"`
	// The messages from Position to End are unreadable. The two are equal if none is known to be.
	Position batch.Position `json:"position"`
	End      batch.Position `json:"end"`
	File     string         `json:"file"`
	Offset   int64          `json:"offset"`
}

// StoredBatch is a valid batch where it lies.
type StoredBatch struct {
	Batch batch.Batch // lasts until the visit returns
	// End is before the batch's own if a truncation has clipped it.
	End    batch.Position
	File   string
	Offset int64
}

// survey is one pass over a recording's files.
type survey struct {
	log      *Log
	visit    func(StoredBatch) error
	end      batch.Position // of the last valid batch
	findings []Finding
	// pending are the findings since that batch. What follows decides whether they are a tail.
	pending []Finding
}

// Scan checks every batch of a recording's files, and passes the valid ones to visit, whose
// error ends it. It goes on past damage. The caller says up to where the directory's owner had
// acknowledged, if it knows.
func (i *Inspection) Scan(
	recording *catalog.Recording, acknowledged batch.Position, visit func(StoredBatch) error,
) ([]Finding, error) {
	l := &Log{store: i.store, dir: i.store.RecordingDir(recording.ID), recording: recording}
	segments, indexes, err := l.listFromStart()
	if err != nil {
		return nil, err
	}
	s := &survey{log: l, visit: visit, end: recording.LocalStart()}
	for _, segment := range segments {
		if err := s.read(segment); err != nil {
			return nil, err
		}
	}
	if recording.Stopped || s.tailIsDisowned() {
		acknowledged = 0 // the catalog has overruled it
	}
	owed := max(recording.Settled(), acknowledged)
	var unusable []Finding
	for _, index := range indexes {
		path := l.path(index.First, sidecarSuffix)
		content, _ := vfs.ReadFile(l.store.fs, path)
		if _, err := sidecar.Decode(content); err != nil {
			unusable = append(unusable, Finding{
				Kind:     FoundBadIndex,
				Harmless: true,
				Position: index.First,
				End:      index.First,
				File:     path,
			})
		} else if state, stands := l.loadSidecar(recording, index.First); stands {
			owed = max(owed, state.End)
		}
	}
	s.judgeTail(owed)
	return append(s.findings, unusable...), nil
}

func (s *survey) read(segment Segment) error {
	path := s.log.path(segment.First, segmentSuffix)
	file, err := s.log.store.fs.OpenFile(path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	for scan := (scanner{file: file, position: segment.First}); ; {
		here := Finding{Position: scan.position, File: path, Offset: scan.offset}
		b, end, err := scan.next(s.log.recording, segment.Size)
		switch {
		case err == nil && here.Position < s.end: // it overlaps the file before it
			here.Kind = FoundDamage
			s.pending = append(s.pending, here)
			return nil
		case err == nil:
			s.settle(here.Position)
			s.end = end
			if err := s.visit(StoredBatch{b, end, path, here.Offset}); err != nil {
				return err
			}
			continue
		case errors.Is(err, io.EOF) && segment.Size > 0:
			return nil
		case errors.Is(err, batch.ErrNewer):
			return fault.New(fault.NewerFormat,
				"%s holds a batch with a newer format version than this release reads; run a later release", path)
		case errors.Is(err, errDisowned):
			here.Kind = FoundDisowned
			s.pending = append(s.pending, here)
			return nil
		case errors.Is(err, syscall.EIO), unreadable(err) && writtenWhole(scan.ahead):
			here.Kind = FoundDamage
		case unreadable(err):
			here.Kind = FoundTornTail
		default:
			return fmt.Errorf("read %s: %w", path, err)
		}
		if here.Offset == 0 && len(s.pending) == 0 && here.Position > s.end {
			s.pending = append(s.pending, s.gap())
		}
		s.pending = append(s.pending, here)
		if !scan.skipToHeader(s.log.recording, segment.Size) {
			return nil
		}
	}
}

// tailIsDisowned reports whether the catalog has dropped the batch after the last valid one.
func (s *survey) tailIsDisowned() bool {
	return len(s.pending) > 0 && s.pending[0].Kind == FoundDisowned
}

func (s *survey) gap() Finding {
	return Finding{Kind: FoundMissing, Position: s.end, File: s.log.path(s.end, segmentSuffix)}
}

// settle notes whatever lies between the last valid batch and the next position that must be there.
func (s *survey) settle(next batch.Position) {
	if len(s.pending) == 0 && next > s.end {
		s.pending = append(s.pending, s.gap())
	}
	for i, finding := range s.pending {
		finding.End = next
		if i+1 < len(s.pending) {
			finding.End = min(next, s.pending[i+1].Position)
		}
		finding.End = max(finding.End, finding.Position)
		if finding.Kind != FoundMissing {
			finding.Kind = FoundDamage
		}
		s.findings = append(s.findings, finding)
	}
	s.pending = nil
}

// judgeTail decides on what follows the last valid batch, given how far the log is known to have reached.
func (s *survey) judgeTail(owed batch.Position) {
	if s.end < owed && !s.tailIsDisowned() {
		s.settle(owed)
		return
	}
	tail := s.pending
	s.pending = nil
	s.settle(owed)
	for i, finding := range tail {
		finding.End = finding.Position
		if finding.Kind == FoundMissing {
			finding.End = tail[i+1].Position
		}
		finding.Harmless = finding.Kind == FoundTornTail || finding.Kind == FoundDisowned
		s.findings = append(s.findings, finding)
	}
}

// skipToHeader moves past bad bytes to the recording's next intact header, if the file has one.
func (s *scanner) skipToHeader(recording *catalog.Recording, size int64) bool {
	window := make([]byte, 16<<10)
	for offset := s.offset + 1; offset+batch.HeaderSize <= size; offset += int64(len(window)) - batch.HeaderSize + 1 {
		read, _ := s.file.ReadAt(window, offset) // what cannot be read holds no header
		for at := range read {
			h, err := batch.ReadHeader(window[at:read])
			if err != nil {
				continue
			}
			if _, owned := recording.Owns(h); owned && h.First >= s.position {
				s.offset = offset + int64(at)
				s.position = h.First
				s.ahead = nil
				return true
			}
		}
	}
	return false
}
