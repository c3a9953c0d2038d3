#include "compute_service/checkpoint/safetensors_writer.h"

#include "common/base/json.h"
#include "common/base/rounding.h"

namespace lockstep::compute {

absl::StatusOr<SafetensorsWriter> SafetensorsWriter::Create(OutputFile file,
                                                            const std::vector<TensorEntry>& entries,
                                                            OnWritten on_written) {
  SafetensorsWriter writer(std::move(file), std::move(on_written));
  json::object header;
  // transformers wants "format".
  header["__metadata__"] = {{"format", "pt"}, {kFormatVersionKey, kFormatVersion}};
  uint64_t& end = writer.data_size_bytes_;
  // The format allows no padding, so the widest elements go first and all stay aligned.
  for (const size_t element_bytes : {4, 2, 1}) {
    for (const auto& [name, type, shape] : entries) {
      if (SizeBytes(type) != element_bytes) continue;
      uint64_t size_bytes = element_bytes;
      for (const int64_t dimension : shape) size_bytes *= dimension;
      header[name] = {{"dtype", FormatOf(type).safetensors_type},
                      {"shape", json::array(shape.begin(), shape.end())},
                      {"data_offsets", json::array{end, end + size_bytes}}};
      writer.rooms_[name] = {end, end + size_bytes};
      end += size_bytes;
    }
  }
  std::string text = WriteJson(header);
  const uint64_t text_bytes = RoundUp(text.size(), sizeof text_bytes);
  text.resize(text_bytes, ' ');
  text.insert(0, reinterpret_cast<const char*>(&text_bytes), sizeof text_bytes);
  writer.header_size_bytes_ = text.size();
  RETURN_IF_ERROR(writer.file_.Reserve(text.size() + end));
  RETURN_IF_ERROR(writer.file_.WriteAt(0, text));
  return writer;
}

absl::Status SafetensorsWriter::Append(const std::string& name, std::string_view bytes) {
  Room& room = rooms_.at(name);
  RETURN_IF_ERROR(file_.WriteAt(header_size_bytes_ + room.next, bytes));
  room.next += bytes.size();
  on_written_(bytes.size());
  return absl::OkStatus();
}

absl::Status SafetensorsWriter::Finish() {
  for (const auto& [name, room] : rooms_) {
    if (room.next != room.end) {
      return Error(absl::StatusCode::kInternal, "tensor \"{}\" was written to {}, not to {}", name,
                   room.next, room.end);
    }
  }
  return file_.Sync();
}

}  // namespace lockstep::compute
