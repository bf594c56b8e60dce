#include "io/stacks.hpp"

#include "core/text.hpp"
#include "io/model_state.hpp"

namespace oarlock::io {

std::string name_in_stack(const std::string& stack, std::int64_t index) {
  return text("{}.{}", stack, index);
}

Model split_stacks(const Model& model, const std::set<std::string>& stacks) {
  if (stacks.empty()) return model;
  const ModelState& state = state_in(model);
  std::vector<ModelState::Source> sources;
  for (const ModelEntry& entry : model.entries()) {
    const ModelState::Source& whole = state.source_of(entry);
    if (!stacks.contains(entry.name)) {
      sources.push_back(whole);
      continue;
    }
    const Index size = whole.record.size / entry.shape[0];
    for (Index index = 0; index < entry.shape[0]; ++index) {
      Record matrix;
      matrix.entry = {
          name_in_stack(entry.name, index), entry.type_name, entry.dtype, {entry.shape[1], entry.shape[2]}};
      matrix.size = size;
      matrix.stored = {whole.record.stored.offset + index * size, size};
      matrix.convert = [model, &entry, offset = index * size](const File&, std::span<std::byte> out,
                                                              const Context&) {
        state_in(model).copy_stored_part(entry, offset, out);
      };
      sources.push_back({std::move(matrix), whole.file});
    }
  }
  return remade(state, std::move(sources));
}

}  // namespace oarlock::io
