package job

// HeadID tells one of a site's heads from all that it has or has had.
type HeadID string

const (
	// FirstHead is the one that began the journal.
	FirstHead HeadID = ""
	// AnyHead has the files that are on storage which all heads share.
	AnyHead HeadID = "*"
)
