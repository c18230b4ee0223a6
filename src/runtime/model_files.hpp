#pragma once

// One shared copy of the readers and writers of model files.

#include <costate/models/model_file.hpp>

namespace costate {

extern template FlowModel<float> load_model(const std::filesystem::path&);
extern template FlowModel<double> load_model(const std::filesystem::path&);
extern template void save_model(const std::filesystem::path&, const FlowModel<float>&);
extern template void save_model(const std::filesystem::path&, const FlowModel<double>&);
extern template Flow<float> import_ffjord(const std::filesystem::path&, LayerType, Activation,
                                          const ImageConfig&);
extern template Flow<double> import_ffjord(const std::filesystem::path&, LayerType, Activation,
                                           const ImageConfig&);

}  // namespace costate
